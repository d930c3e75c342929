// Hands cases to worker processes, and replaces a worker that faults, crashes or hangs.
#pragma once

#include <deque>
#include <functional>
#include <span>

#include "harness/workers/spare_workers.hpp"
#include "reports/result.hpp"

namespace conformance {

class Supervisor {
 public:
  /// `earlier` are the cases that the same process had run before this one.
  using Callback =
      std::function<void(std::size_t index, CaseResult result, std::span<const std::size_t> earlier)>;

  explicit Supervisor(WorkerOptions options) : options_(std::move(options)) {}

  /// Starts the first worker, which settles the backend. Empty if interrupted. Throws UsageError.
  std::optional<RunInfo> start();
  /// Runs the cases at `indices`, until they are done or the run is interrupted.
  void run(const std::vector<Case>& cases, const std::vector<std::size_t>& indices,
           const Callback& on_result);
  /// Asked as each case starts, for a check to leave out of it.
  std::function<std::string(std::size_t index)> left_out;

  /// From the callback: starts no further case.
  void cancel() { queue_.clear(); }
  /// A skip if the run is interrupted.
  CaseResult run_one(const Case& item, CaseMode mode);
  /// Every kind that a worker has run on.
  std::optional<std::string> devices() const;
  /// Whether a case has no verdict because of an error in the harness or a reference. It is then a skip.
  bool lost_a_verdict() const { return lost_a_verdict_; }

 private:
  struct Job {
    std::size_t index;
    CaseMode mode;
    /// When this is a second attempt, to locate a fault or to learn whose it is.
    std::optional<CaseResult> first_result{};
    std::vector<std::size_t> earlier{};
    std::string log{};
    double seconds = 0;
    std::string left_out{};
  };
  struct WorkerSlot {
    std::unique_ptr<WorkerHandle> worker;
    bool ready = false;
    std::optional<Job> job{};
    std::chrono::steady_clock::time_point started{};
    /// The cases that this worker has finished.
    std::vector<std::size_t> history{};
    /// Waits for the new worker, so that no other case has a part in it.
    std::optional<Job> second_attempt{};
  };

  void dispatch(WorkerSlot& slot);
  void wait_for_news();
  void attend(WorkerSlot& slot);
  void receive(WorkerSlot& slot, const std::string& reply);
  void receive_result(WorkerSlot& slot, Reply kind, std::string_view text);
  void lose_worker(WorkerSlot& slot, const char* check, const std::string& what);
  static Job release(WorkerSlot& slot);
  /// Replaces the worker, and finishes the job or tries it again as `kind` asks.
  void conclude(WorkerSlot& slot, Job job, CaseResult result, Reply kind);
  void finish(Job job, CaseResult result);
  CaseResult failure_of(const Job& job, const char* check, const std::string& message) const;
  CaseResult without_verdict(const Job& job, const std::string& cause);

  WorkerOptions options_;
  std::optional<RunInfo> info_;
  std::set<std::string> devices_;
  std::vector<WorkerSlot> slots_;
  SpareWorkers spares_;
  std::deque<std::size_t> queue_;
  bool lost_a_verdict_ = false;
  int threads_ = 1;
  CaseMode mode_ = CaseMode::in_full;
  const std::vector<Case>* cases_ = nullptr;
  const Callback* on_result_ = nullptr;
};

}  // namespace conformance
