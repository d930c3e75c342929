// Holds a stream back with a wait for a word of the host's, so that no kernel ever spins. A host function
// would do, but its thread takes longer to wake than a small call takes to run.
#pragma once

#include <cuda_runtime.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

namespace conformance::cuda {

class Stall {
 public:
  Stall();

  /// It ends by itself after `patience`, since an implementation may wait for the stream.
  void begin(cudaStream_t stream, std::chrono::microseconds patience);
  /// Whether it had held until now.
  bool end();

 private:
  void watch(const std::stop_token& stop);
  /// The caller has the mutex.
  void release();

  /// The stream goes on once this has reached `begun_`.
  std::atomic<std::uint32_t>* released_ = nullptr;
  std::uint32_t begun_ = 0;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  /// Empty unless the stream is held.
  std::optional<std::chrono::steady_clock::time_point> deadline_;
  std::jthread watcher_;
};

}  // namespace conformance::cuda
