// The supervisor's side of one worker process.
#pragma once

#include <memory>

#include "harness/check/session.hpp"
#include "harness/run/options.hpp"
#include "harness/run/process.hpp"
#include "harness/run/protocol.hpp"

namespace conformance {

class WorkerHandle {
 public:
  WorkerHandle(const Options& options, int threads, int gpu);
  WorkerHandle(const WorkerHandle&) = delete;
  WorkerHandle& operator=(const WorkerHandle&) = delete;
  ~WorkerHandle();

  int channel() const { return channel_->get(); }
  Process& process() { return *process_; }
  LineReader& reader() { return reader_; }
  std::string take_log() { return log_.take(); }

  /// How long the implementation's present call has taken; 0 between calls.
  double seconds_in_call() const;
  bool may_be_compiling() const { return heartbeat_->compiling; }
  /// Such as "during the run of add in padded buffers".
  std::string activity() const;

 private:
  Log log_;
  Descriptor heartbeat_file_;
  Heartbeat* heartbeat_ = nullptr;
  std::unique_ptr<Descriptor> channel_;
  std::unique_ptr<Process> process_;
  LineReader reader_;
};

}  // namespace conformance
