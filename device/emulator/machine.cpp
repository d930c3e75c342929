#include "device/emulator/machine.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "device/emulator/address_space.hpp"

namespace conformance::emulator {
namespace {

std::string to_text(const ConformanceDim3& index) {
  return "(" + std::to_string(index.x) + ", " + std::to_string(index.y) + ", " + std::to_string(index.z) +
         ")";
}

std::string place(const char* file, int line) {
  const char* slash = std::strrchr(file, '/');
  return std::string(slash != nullptr ? slash + 1 : file) + ":" + std::to_string(line);
}

ConformanceDim3 unflatten(std::uint64_t index, const ConformanceDim3& extents) {
  if (index < extents.x) return {static_cast<std::uint32_t>(index), 0, 0};
  return {static_cast<std::uint32_t>(index % extents.x),
          static_cast<std::uint32_t>(index / extents.x % extents.y),
          static_cast<std::uint32_t>(index / extents.x / extents.y)};
}

}  // namespace

Machine& Machine::instance() {
  static auto* const machine = new Machine;  // Its fibers must never be destroyed.
  return *machine;
}

void Machine::run(const ConformanceLaunch& launch, const LaunchConditions& conditions,
                  LateStores& late_stores) {
  const auto schedule = static_cast<Schedule>(conditions.schedule);
  const std::uint32_t count = launch.block.x * launch.block.y * launch.block.z;
  launch_ = &launch;
  late_stores_ = &late_stores;
  awaiting_predecessor_.clear();
  visible_.block_dim = launch.block;
  visible_.grid_dim = launch.grid;
  blocks_left_ = std::uint64_t{launch.grid.x} * launch.grid.y * launch.grid.z;
  block_order_.emplace(schedule, blocks_left_);
  reversed_order_ = thread_order(schedule, count);
  reversed_lanes_ = thread_order(schedule, 32);
  std::ranges::reverse(reversed_order_);
  std::ranges::reverse(reversed_lanes_);
  threads_.assign(count, Thread{});
  for (std::uint32_t i = 0; i < count; ++i) threads_[i].index = unflatten(i, launch.block);
  shared_.begin_launch(launch.shared_bytes, conditions);

  begin_block();
  switch_to(idle_fiber());
  late_stores.land();
  if (const auto fault = std::exchange(fault_, std::nullopt)) throw DeviceFault(*fault);
  if (const auto overrun = shared_.find_overrun()) {
    throw DeviceFault(DeviceFault::Kind::shared_memory, *overrun);
  }
}

void Machine::begin_block() {
  --blocks_left_;
  visible_.block_index = unflatten(block_order_->next(), launch_->grid);
  shared_.begin_block();
  ready_ = reversed_order_;
  alive_ = static_cast<std::uint32_t>(threads_.size());
  barrier_ = {};
  for (std::uint32_t first = 0; first < alive_; first += 32) {
    warps_[first / 32] = {alive_ - first >= 32 ? ~0U : (1U << (alive_ - first)) - 1, 0};
  }
}

void Machine::fiber_body() {
  Machine& machine = instance();
  for (;;) {
    if (machine.alive_ == 0 && machine.blocks_left_ > 0) machine.begin_block();
    if (machine.ready_.empty()) machine.end_early_start();
    if (!machine.ready_.empty() && machine.threads_[machine.ready_.back()].fiber == nullptr) {
      machine.enter(machine.ready_.back());
      machine.threads_[machine.current_].fiber = machine.running_;
      machine.launch_->run_thread(machine.launch_->arguments);
      machine.retire_thread();
    } else if (machine.alive_ == 0) {
      machine.idle_fibers_.push_back(machine.running_);
      machine.switch_to(machine.host_);
    } else {
      if (!machine.ready_.empty()) machine.idle_fibers_.push_back(machine.running_);
      machine.wait();
    }
  }
}

void Machine::enter(std::uint16_t thread) {
  ready_.pop_back();
  current_ = thread;
  visible_.thread_index = threads_[thread].index;
  visible_.lane = thread % 32U;
}

// As on the hardware since Volta, nothing waits for a thread that has exited.
void Machine::retire_thread() {
  threads_[current_].fiber = nullptr;
  const std::uint32_t warp = current_ / 32U;
  warps_[warp].alive &= ~(1U << (current_ % 32U));
  --alive_;
  for (std::uint32_t waiting = warps_[warp].exchanging; waiting != 0;) {
    const std::uint32_t mask =
        threads_[warp * 32 + static_cast<std::uint32_t>(std::countr_zero(waiting))].mask;
    complete_exchange(warp, mask);
    waiting &= ~mask;
  }
  if (barrier_.arrived > 0) complete_barrier();
}

void Machine::await_predecessor() {
  if (!late_stores_->are_withheld()) return;
  awaiting_predecessor_.push_back(current_);
  wait();
}

// Only once no thread of the block can go on, so that each has done all that it does before its wait.
void Machine::end_early_start() {
  if (awaiting_predecessor_.empty()) return;
  late_stores_->land();
  ready_.assign(awaiting_predecessor_.rbegin(), awaiting_predecessor_.rend());
  awaiting_predecessor_.clear();
}

void Machine::wait() {
  if (ready_.empty()) end_early_start();
  if (ready_.empty()) {
    abort_launch(DeviceFault::Kind::barrier, [&] {
      return "divergent barrier: lanes wait at a warp exchange that others in its mask never reach" +
             (barrier_.arrived > 0 ? "; those wait at " + place(barrier_.file, barrier_.line) : "");
    });
  }
  Fiber* const next = threads_[ready_.back()].fiber;
  if (next != nullptr) enter(ready_.back());
  if (next != running_) switch_to(next != nullptr ? *next : idle_fiber());
}

void Machine::switch_to(Fiber& next) { std::exchange(running_, &next)->switch_to(next); }

Fiber& Machine::idle_fiber() {
  if (idle_fibers_.empty()) return *all_fibers_.emplace_back(new Fiber(fiber_body, all_fibers_.size()));
  Fiber* fiber = idle_fibers_.back();
  idle_fibers_.pop_back();
  return *fiber;
}

std::uint32_t Machine::barrier(const char* file, int line, bool predicate) {
  if (barrier_.arrived > 0 &&
      (line != barrier_.line || (file != barrier_.file && std::strcmp(file, barrier_.file) != 0))) {
    abort_launch(DeviceFault::Kind::barrier, [&] {
      return "divergent barrier: __syncthreads at " + place(file, line) + " while other threads wait at " +
             place(barrier_.file, barrier_.line);
    });
  }
  barrier_ = {file, line, barrier_.arrived + 1, barrier_.votes + (predicate ? 1U : 0U)};
  complete_barrier();
  wait();
  return last_votes_;
}

void Machine::complete_barrier() {
  if (barrier_.arrived != alive_) return;
  last_votes_ = barrier_.votes;
  barrier_ = {};
  for (const std::uint16_t thread : reversed_order_) {
    if (threads_[thread].fiber != nullptr) ready_.push_back(thread);
  }
}

ConformanceExchange Machine::exchange(const char* intrinsic, std::uint32_t mask, std::uint64_t value,
                                      std::uint32_t source_lane) {
  const std::uint32_t own_bit = 1U << (current_ % 32U);
  if ((mask & own_bit) == 0) {
    abort_launch(DeviceFault::Kind::barrier,
                 [&] { return "a lane calls a warp exchange whose mask leaves it out"; });
  }
  Thread& thread = threads_[current_];
  thread.intrinsic = intrinsic;
  thread.mask = mask;
  thread.offered = value;
  thread.source_lane = source_lane % 32;
  warps_[current_ / 32U].exchanging |= own_bit;
  complete_exchange(current_ / 32U, mask);
  wait();
  return thread.received;
}

void Machine::complete_exchange(std::uint32_t warp, std::uint32_t mask) {
  const std::uint32_t members = mask & warps_[warp].alive;
  if ((members & ~warps_[warp].exchanging) != 0) return;
  Thread* const lanes = &threads_[std::size_t{warp} * 32];
  std::uint32_t ballot = 0;
  for (std::uint32_t rest = members; rest != 0; rest &= rest - 1) {
    const int lane = std::countr_zero(rest);
    // A member that waits under another mask is in another exchange, and has yet to reach this one.
    if (lanes[lane].mask != mask) return;
    ballot |= (lanes[lane].offered != 0 ? 1U : 0U) << lane;
  }
  for (std::uint32_t rest = members; rest != 0; rest &= rest - 1) {
    const char* const first = lanes[std::countr_zero(members)].intrinsic;
    const char* const own = lanes[std::countr_zero(rest)].intrinsic;
    if (own == first || std::strcmp(own, first) == 0) continue;
    abort_launch(DeviceFault::Kind::barrier, [&] {
      return std::string("divergent barrier: ") + own + " meets " + first + " in one warp";
    });
  }
  warps_[warp].exchanging &= ~members;
  for (const std::uint16_t lane : reversed_lanes_) {
    if ((members >> lane & 1U) == 0) continue;
    const std::uint32_t source = lanes[lane].source_lane;
    // CUDA leaves the value of a lane that takes no part undefined: give NaN.
    lanes[lane].received = {(members >> source & 1U) != 0 ? lanes[source].offered : ~std::uint64_t{0},
                            ballot};
    ready_.push_back(static_cast<std::uint16_t>(warp * 32 + lane));
  }
}

void* Machine::shared(const void* key, const char* name, std::size_t bytes, std::size_t alignment) {
  void* array = shared_.array(key, name, bytes, alignment);
  if (array == nullptr) {
    abort_launch(DeviceFault::Kind::shared_memory, [&] {
      return std::string(name) + " exceeds CUDA's limit on shared memory: 48 KiB static, 227 KiB in all";
    });
  }
  return array;
}

void Machine::abort_on_access(const void* address, const char* access) {
  const auto overrun = [&] {
    return shared_.describe_overrun(static_cast<const std::byte*>(address)).value_or("");
  };
  if (!overrun().empty()) abort_launch(DeviceFault::Kind::shared_memory, overrun);
  if (AddressSpace::instance().stands_for_host_memory(address)) {
    abort_launch(DeviceFault::Kind::address_space,
                 [&] { return std::string("a kernel's ") + access + " through a pointer to host memory"; });
  }
  abort_launch(DeviceFault::Kind::illegal_address, [&] { return std::string("illegal ") + access; }, address);
}

void Machine::note_fault(DeviceFault::Kind kind, const std::string& what, const void* address) {
  fault_.emplace(kind, what + ", by thread " + to_text(visible_.thread_index) + " of block " +
                           to_text(visible_.block_index));
  if (kind == DeviceFault::Kind::illegal_address || address != nullptr) {
    fault_->address = reinterpret_cast<std::uintptr_t>(address);
  }
}

void Machine::abandon_fiber() {
  switch_to(host_);
  std::abort();  // An abandoned fiber is never resumed.
}

}  // namespace conformance::emulator
