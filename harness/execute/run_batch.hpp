// Direct runs, each in buffers of its own, that are staged together and inspected with one wait.
#pragma once

#include <functional>

#include "harness/execute/guarded_runner.hpp"

namespace conformance {

/// The implementation must keep to its stream, and allocate no guarded memory itself. Both steps throw
/// DeviceFault, and cannot tell which run it came from.
class RunBatch {
 public:
  struct Run {
    /// Serves this run alone.
    std::shared_ptr<GuardedRunner> runner;
    RunConditions conditions;
    /// Null for none. It must live as long as `runner`.
    const Tensors* baseline = nullptr;
    /// For the owner of the batch to call.
    std::function<void(const Observations&)> then{};
    Observations seen{};
  };

  explicit RunBatch(WorkerResources& worker) : worker_(worker) {}
  RunBatch(const RunBatch&) = delete;
  RunBatch& operator=(const RunBatch&) = delete;
  ~RunBatch();

  bool empty() const { return runs_.empty(); }
  std::size_t size() const { return runs_.size(); }
  void add(Run run) { runs_.push_back(std::move(run)); }
  /// Makes the calls that have been added since. Returns the last answer.
  Answer launch();
  /// Leaves the batch empty.
  std::vector<Run> finish();

 private:
  WorkerResources& worker_;
  std::vector<Run> runs_;
  std::size_t launched_ = 0;
};

}  // namespace conformance
