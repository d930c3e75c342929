// Hands cases to worker processes, and replaces a worker that faults, crashes or hangs.
#pragma once

#include <deque>
#include <functional>

#include "harness/run/worker_handle.hpp"
#include "reports/result.hpp"

namespace conformance {

class Supervisor {
 public:
  using Callback = std::function<void(std::size_t index, CaseResult result)>;

  explicit Supervisor(Options options) : options_(std::move(options)) {}

  /// Starts the first worker, which settles the backend. Empty if interrupted. Throws UsageError.
  std::optional<RunInfo> start();
  /// Runs the cases at `indices`, until they are done or the run is interrupted.
  void run(const std::vector<Case>& cases, const std::vector<std::size_t>& indices,
           const Callback& on_result);
  /// From the callback: starts no further case.
  void cancel() { queue_.clear(); }
  /// A skip if the run is interrupted.
  CaseResult run_one(const Case& item, Manner manner);
  /// Every kind that a worker has run on.
  std::optional<std::string> devices() const;

 private:
  struct Job {
    std::size_t index;
    /// The first attempt's result, when this one is to locate its fault.
    std::optional<CaseResult> unlocated{};
  };
  struct Done {
    Job job;
    std::string log;
    double seconds;
  };
  struct Seat {
    std::unique_ptr<WorkerHandle> worker;
    bool ready = false;
    std::optional<Job> job{};
    std::chrono::steady_clock::time_point started{};
  };

  void dispatch(Seat& seat);
  void wait_for_news();
  void attend(Seat& seat, bool readable);
  void receive(Seat& seat, const std::string& line);
  void lose_worker(Seat& seat, const char* check, const std::string& what);
  CaseResult failure_of(const Job& job, const char* check, const std::string& message) const;
  static std::optional<Done> release(Seat& seat);
  void finish(Done done, CaseResult result);

  Options options_;
  std::optional<RunInfo> info_;
  std::set<std::string> devices_;
  std::vector<Seat> seats_;
  std::deque<Job> queue_;
  int threads_ = 1;
  Manner manner_ = Manner::in_full;
  const std::vector<Case>* cases_ = nullptr;
  const Callback* on_result_ = nullptr;
};

}  // namespace conformance
