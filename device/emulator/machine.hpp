// Runs one launch at a time, block after block, with a block's threads as fibers.
//
// A warp runs as far ahead as it can before the next one starts, so that a missing barrier changes the
// result. A thread gets a stack of its own only when it has to wait, so kernels without barriers never
// switch.
#pragma once

#include <conformance/emulator.h>

#include <array>
#include <optional>
#include <vector>

#include "device/emulator/fiber.hpp"
#include "device/emulator/late_stores.hpp"
#include "device/emulator/schedule.hpp"
#include "device/emulator/shared_arena.hpp"
#include "device/runtime/runtime.hpp"

namespace conformance::emulator {

class Machine {
 public:
  /// One per process, used from one thread.
  static Machine& instance();

  /// Throws DeviceFault. The machine can run further launches after one.
  void run(const ConformanceLaunch& launch, const LaunchConditions& conditions, LateStores& late_stores);

  const ConformanceThread* thread() const { return &visible_; }
  bool in_kernel() const { return running_ != &host_; }

  // Called from inside a kernel.
  std::uint32_t barrier(const char* file, int line, bool predicate);
  ConformanceExchange exchange(const char* intrinsic, std::uint32_t mask, std::uint64_t value,
                               std::uint32_t source_lane);
  void await_predecessor();
  void* shared(const void* key, const char* name, std::size_t bytes, std::size_t alignment);
  /// The message comes from a function, so that no string is left behind on the abandoned stack.
  template <class Describe>
  [[noreturn]] void abort_launch(DeviceFault::Kind kind, Describe describe, const void* address = nullptr) {
    note_fault(kind, describe(), address);
    abandon_fiber();
  }
  [[noreturn]] void abort_on_access(const void* address, const char* access);

 private:
  struct Thread {
    ConformanceDim3 index;
    Fiber* fiber;  // Null until the thread starts, and once it has exited.
    const char* intrinsic;
    std::uint32_t mask;
    std::uint32_t source_lane;
    std::uint64_t offered;
    ConformanceExchange received;
  };
  struct Warp {
    std::uint32_t alive;
    std::uint32_t exchanging;
  };
  struct Barrier {
    const char* file;
    int line;
    std::uint32_t arrived;
    std::uint32_t votes;
  };

  static void fiber_body();
  void note_fault(DeviceFault::Kind kind, const std::string& what, const void* address);
  [[noreturn]] void abandon_fiber();
  void begin_block();
  void enter(std::uint16_t thread);
  void retire_thread();
  void wait();
  void end_early_start();
  void switch_to(Fiber& next);
  Fiber& idle_fiber();
  void complete_exchange(std::uint32_t warp, std::uint32_t mask);
  void complete_barrier();

  const ConformanceLaunch* launch_ = nullptr;
  ConformanceThread visible_{};
  SharedArena shared_;
  std::optional<DeviceFault> fault_;

  std::optional<Order> block_order_;
  std::uint64_t blocks_left_ = 0;
  std::vector<std::uint16_t> reversed_order_;
  std::vector<std::uint16_t> reversed_lanes_;
  std::vector<std::uint16_t> ready_;  // A stack: the last one runs next.
  LateStores* late_stores_ = nullptr;
  std::vector<std::uint16_t> awaiting_predecessor_;
  std::vector<Thread> threads_;
  std::array<Warp, 32> warps_{};
  std::uint16_t current_ = 0;
  std::uint32_t alive_ = 0;
  Barrier barrier_{};
  std::uint32_t last_votes_ = 0;

  Fiber host_;
  Fiber* running_ = &host_;
  std::vector<Fiber*> idle_fibers_;
  std::vector<Fiber*> all_fibers_;
};

}  // namespace conformance::emulator
