#pragma once

#include <atomic>
#include <chrono>
#include <cstdio>
#include <string>

namespace conformance {

/// What a worker is doing, in memory that its supervisor can read after a crash or during a hang.
struct Heartbeat {
  /// Steady-clock ticks at which the implementation was entered; 0 while the harness itself is at work.
  std::atomic<std::int64_t> entered = 0;
  /// That call may have to compile its kernel first.
  std::atomic<bool> compiling = false;
  char activity[400] = {};
  /// How long the last case waited for its turns at the GPU.
  std::atomic<double> seconds_waited = 0;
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

}  // namespace conformance
