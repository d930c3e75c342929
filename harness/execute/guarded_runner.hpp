// Runs one call again and again in guarded buffers, and inspects the memory after each run.
#pragma once

#include "harness/execute/observations.hpp"
#include "harness/execute/run_conditions.hpp"
#include "harness/execute/worker_resources.hpp"

namespace conformance {

class GuardedRunner {
 public:
  /// The call's inputs must be in device memory.
  GuardedRunner(WorkerResources& worker, const ConformanceOperator& op, const ResolvedCall& resolved);

  /// After a fault, this process can run nothing more.
  Observations run(const RunConditions& conditions, const Tensors& baseline = {});

  /// The last run's results where they lie, until the next run.
  Tensors results() const;
  Tensors copy_results() const;
  /// Without a copy, for a runner that will not run again.
  Tensors keep_results() const;
  /// Of the last run that made one.
  const Graph* graph() const { return graph_.get(); }
  /// Empty unless the call can be captured.
  std::optional<std::int64_t> count_launches();

  /// Poisons an output that later calls are not given, to see whether they leave it alone.
  void retire(const std::string& output);
  bool still_retired(const std::string& output) const;

  /// The workspace is among them from the first run on.
  const std::vector<GuardedBuffer>& buffers() const { return buffers_; }
  /// What the implementation allocated itself, and had not freed before the last run.
  const std::list<GuardedBuffer>& own_buffers() const { return worker_.own_memory.buffers(); }
  const GuardedBuffer& buffer(const std::string& name) const;

  // The steps of a direct run, for a RunBatch.
  /// Places the tensors. Returns the size of the workspace instead, if that is impossible.
  std::optional<std::size_t> prepare(const RunConditions& conditions);
  /// Decoys are harmless stand-ins for the inputs.
  struct Staging {
    bool decoy_floats;
    bool decoy_integers;
    bool keeps_workspace;
  };
  /// Adds the contents of the device's buffers, and writes those of the host's.
  void add_staging(Poison poison, Staging how, std::vector<Span>& writes) const;
  Answer call_staged(const RunConditions& conditions);
  /// Adds a span for each of `seen.watched`, and then one for each result that has a baseline.
  void add_inspection(Poison poison, const Tensors& baseline, Observations& seen,
                      std::vector<Span>& spans) const;

 private:
  void add_buffer(GuardedBuffer buffer);
  /// Returns the size that was asked for, if that is impossible.
  std::optional<std::size_t> add_workspace();
  void arrange(const RunConditions& conditions);
  void tell_backend(const RunConditions& conditions) const;
  void show_tensors(Detectors& detectors) const;
  InImplementation enter(const RunConditions& conditions) const;
  void stage(Poison poison, Staging how) const;
  void move_strided(bool collects) const;
  std::byte* elements_of(const GuardedBuffer& item) const;
  /// The workspace, if there is one, is the last of `buffers`.
  Answer call_with(std::span<const GuardedBuffer> buffers);
  Answer call() { return call_with(buffers_); }
  Answer call_directly(bool watches_host);
  std::vector<GuardedBuffer> spare_outputs() const;
  void call_into(std::span<const GuardedBuffer> spares, int times);
  void deliver_late(const RunConditions& conditions, Observations& seen);
  void deliver_by_graph(const RunConditions& conditions, Answer& answer);
  Observations deliver(const RunConditions& conditions);
  void blank_unspecified() const;

  WorkerResources& worker_;
  const ConformanceOperator& op_;
  const ResolvedCall& resolved_;
  AbiCall abi_;
  /// Some input has a shape but no memory, so the outputs get none either.
  bool unbacked_;
  bool workspace_sized_ = false;
  std::vector<GuardedBuffer> buffers_;
  std::chrono::microseconds call_time_{};
  std::unique_ptr<Graph> graph_;
};

/// Takes the outcome of comparing what `add_inspection` gave.
void note_differences(std::span<const Span> spans, std::span<const std::optional<std::size_t>> offsets,
                      Observations& seen);

}  // namespace conformance
