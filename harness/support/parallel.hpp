#pragma once

#include <cstdint>
#include <functional>

namespace conformance {

/// Runs `task(0)` to `task(count - 1)` on up to `threads` threads, and rethrows the first exception.
void parallel_for(std::int64_t count, int threads, const std::function<void(std::int64_t)>& task);

/// The processors that this process may use.
int processor_count();

/// Tasks run one after another, on a thread that stays: starting one takes as long as several runs of a call.
void run_in_background(std::function<void()> task);

}  // namespace conformance
