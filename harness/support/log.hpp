// A child's output, of which only the start and the end are kept, however much it prints.
#pragma once

#include <mutex>
#include <string>
#include <thread>

#include "harness/support/process.hpp"

namespace conformance {

class Log {
 public:
  Log();
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  ~Log();

  int descriptor() const { return pipe_.write_end.get(); }
  /// What was written since the last call, without its middle if it is long.
  std::string take();

 private:
  void drain();

  Pipe pipe_;
  Pipe stop_;
  std::mutex mutex_;
  std::string text_;
  bool cut_ = false;
  /// Keeps the pipe empty, so that a child never waits for it while its call is being timed.
  std::jthread reader_;
};

}  // namespace conformance
