// Workers that are started before they are needed, since Python's libraries take seconds to load.
#pragma once

#include <deque>
#include <map>

#include "harness/workers/worker_handle.hpp"

namespace conformance {

class SpareWorkers {
 public:
  /// A spare for that GPU, or else a new worker.
  std::unique_ptr<WorkerHandle> take(const WorkerOptions& options, int threads, int gpu);
  /// Starts those that are missing, as far as the `idle_cores` allow.
  void replenish(const WorkerOptions& options, int threads, int gpu, int idle_cores);
  void note_loss() { ++losses_; }

 private:
  std::map<int, std::deque<std::unique_ptr<WorkerHandle>>> by_gpu_;
  int losses_ = 0;
};

}  // namespace conformance
