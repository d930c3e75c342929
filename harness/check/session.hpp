// What all the cases of one worker share.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdio>
#include <set>

#include "harness/check/device_memory.hpp"
#include "harness/check/implementation.hpp"
#include "reference/grade.hpp"

namespace conformance {

/// What a worker is doing, in memory that its supervisor can read after a crash or during a hang.
struct Heartbeat {
  /// Steady-clock ticks at which the implementation was entered; 0 while the harness itself is at work.
  std::atomic<std::int64_t> entered = 0;
  /// That call may have to compile its kernel first.
  std::atomic<bool> compiling = false;
  char activity[400] = {};
};

/// Marks the time spent in the implementation, which is what a time-out counts.
class InImplementation {
 public:
  InImplementation(Heartbeat& heartbeat, const std::string& activity, bool compiling = false)
      : heartbeat_(heartbeat) {
    heartbeat_.compiling = compiling;
    std::snprintf(heartbeat_.activity, sizeof(heartbeat_.activity), "%s", activity.c_str());
    heartbeat_.entered = std::chrono::steady_clock::now().time_since_epoch().count();
  }
  InImplementation(const InImplementation&) = delete;
  InImplementation& operator=(const InImplementation&) = delete;
  ~InImplementation() { heartbeat_.entered = 0; }

 private:
  Heartbeat& heartbeat_;
};

struct CheckOptions {
  Grade grade = Grade::standard;
  std::uint64_t seed = 0;
  int threads = 1;
  /// Under compute-sanitizer: one run per call, in allocations without slack.
  bool sanitizing = false;
};

/// What a worker has learnt of one operator's implementation.
struct Habits {
  std::set<std::optional<DType>> types_called;
  /// It has passed stream_order and failed nothing, so a run need not wait between staging, call and
  /// inspection.
  std::optional<bool> keeps_to_its_stream;
};

struct Session {
  Session(Implementation loaded, const CheckOptions& check_options, Heartbeat& shared_heartbeat)
      : implementation(std::move(loaded)),
        options(check_options),
        heartbeat(shared_heartbeat),
        memory(runtime(), options.threads) {}

  Runtime& runtime() const { return *implementation.runtime; }

  /// Whether to save time by overlapping work, some of which a fault then spoils.
  bool overlaps_work() const { return runtime().runs_by_itself() && !locating; }

  /// True once for each operator and type, of an implementation that compiles on first use.
  bool may_compile(const std::string& op, std::optional<DType> type) {
    return implementation.compiles && habits[op].types_called.insert(type).second;
  }

  Implementation implementation;
  CheckOptions options;
  Heartbeat& heartbeat;
  DeviceMemory memory;
  std::map<std::string, Habits> habits;

  /// Judge each call's first run and no other, to tell quickly whether a failure is still there.
  bool first_run_only = false;
  /// Guard one tensor at a time, to find which one a fault without an address belongs to.
  bool locating = false;
  /// The case should be run again that way.
  bool wants_locating = false;
  /// The runtime has faulted, so this process can run no more cases.
  bool faulted = false;
  /// That happened while the harness itself was at work.
  bool faulted_between_runs = false;
};

}  // namespace conformance
