// What a worker process owns. It holds nothing that one case could learn from another.
#pragma once

#include "harness/execute/device_memory.hpp"
#include "harness/execute/gpu_turn.hpp"
#include "harness/execute/heartbeat.hpp"
#include "harness/execute/implementation.hpp"
#include "harness/execute/own_memory.hpp"

namespace conformance {

struct WorkerResources {
  WorkerResources(Implementation loaded, int thread_count, Heartbeat& shared_heartbeat)
      : implementation(std::move(loaded)),
        threads(thread_count),
        heartbeat(shared_heartbeat),
        memory(runtime(), backend().is_gpu(), threads),
        own_memory(runtime(), memory, implementation.exact_allocations) {}

  Runtime& runtime() const { return *implementation.runtime; }
  const Backend& backend() const { return *implementation.backend; }
  /// Another worker may use the GPU meanwhile, unless this one's memory could leave it too little.
  template <class HostWork>
  void without_turn(HostWork work) {
    if (turn.is_shared() && memory.mapped_bytes() <= runtime().memory_bytes() / 32) turn.give_up();
    work();
    turn.take();
  }

  Implementation implementation;
  /// How many the harness may use for its own work.
  int threads;
  Heartbeat& heartbeat;
  DeviceMemory memory;
  OwnMemory own_memory;
  GpuTurn turn;
};

}  // namespace conformance
