// The supervisor's side of one worker process.
#pragma once

#include <poll.h>

#include <memory>

#include "harness/execute/heartbeat.hpp"
#include "harness/support/log.hpp"
#include "harness/workers/protocol.hpp"
#include "harness/workers/worker_options.hpp"

namespace conformance {

class WorkerHandle {
 public:
  WorkerHandle(const WorkerOptions& options, int threads, int gpu);
  WorkerHandle(const WorkerHandle&) = delete;
  WorkerHandle& operator=(const WorkerHandle&) = delete;
  ~WorkerHandle();

  /// Neither of these waits, since the worker may be dead or stuck.
  void send(const std::string& message);
  std::optional<std::string> next_reply();
  /// What to wait for before the next call of `next_reply`.
  std::array<pollfd, 2> awaited() const;

  Process& process() { return *process_; }
  std::string take_log() { return log_.take(); }

  /// How long the implementation's present call has taken; 0 between calls.
  double seconds_in_call() const;
  bool in_call() const { return heartbeat_->entered != 0; }
  bool may_be_compiling() const { return heartbeat_->compiling; }
  double take_seconds_waited() { return heartbeat_->seconds_waited.exchange(0); }
  /// Such as "during the run of add in padded buffers".
  std::string activity() const;

 private:
  void flush();

  Log log_;
  Descriptor heartbeat_file_;
  Heartbeat* heartbeat_ = nullptr;
  Pipe requests_;
  Pipe replies_;
  std::string unsent_;
  std::unique_ptr<Process> process_;
  MessageReader reader_;
};

}  // namespace conformance
