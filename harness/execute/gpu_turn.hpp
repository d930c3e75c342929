// Workers on one GPU take turns at it, so that one prepares or judges a case while another runs its own.
// Left to the driver, they would change places at every wait, and disturb each other's checks on streams.
#pragma once

#include <pthread.h>

#include <chrono>

namespace conformance {

/// A lock that does nothing until it is joined. A process that dies gives it up.
class GpuTurn {
 public:
  /// For this process's children.
  static int shared_file();

  void join(int file, int gpu);
  bool is_shared() const { return mutex_ != nullptr; }

  /// Both do nothing if it is so already.
  void take();
  void give_up();
  /// For its turns, since the last time that this was asked.
  std::chrono::nanoseconds take_time_waited();

 private:
  pthread_mutex_t* mutex_ = nullptr;
  bool is_held_ = false;
  std::chrono::nanoseconds waited_{};
};

}  // namespace conformance
