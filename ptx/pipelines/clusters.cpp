// The cluster's barrier, and the registers that the warps of a block hand each other.
#include <algorithm>

#include "ptx/instructions/opcodes.hpp"
#include "ptx/machine/cluster.hpp"

namespace conformance::ptx {
namespace {

/// Its mode says whether it releases.
void arrive(const Instruction& instruction, Warp& warp, Mask lanes) {
  const Watchers& watchers = warp.block.watchers;
  Cluster& cluster = warp.block.cluster;
  if (const Mask again = lanes & (warp.cluster_arrived | warp.cluster_may_pass))
    warp.fail(Finding::Kind::barrier,
              "a second arrival at the cluster's barrier, with no wait after the first", instruction,
              first_of(again));
  if (cluster.current_phase == 0) cluster.current_phase = watchers.new_completion();
  if (instruction.mode != 0) watchers.tell(Topic::order, &Watcher::fence, warp, lanes, false);
  watchers.tell(Topic::order, &Watcher::join_phase, warp, cluster.current_phase);
  warp.cluster_arrived |= lanes;
  cluster.end_phase_if_all_have_come();
}

bool pass(const Instruction& /*instruction*/, Warp& warp, Mask lanes) {
  if ((lanes & ~warp.cluster_may_pass) != 0) return false;
  warp.cluster_may_pass &= ~lanes;
  warp.block.watchers.tell(Topic::order, &Watcher::await_phase, warp, lanes, warp.block.cluster.ended_phase);
  return true;
}

void decode_arrival(Decoder& d) {
  d.ignore({"aligned", "release"});
  d.effect(arrive).mode = d.has("relaxed") ? 0 : 1;
}

void decode_wait(Decoder& d) {
  d.ignore({"aligned", "acquire"});
  d.attempt(pass, "all threads of the cluster to arrive at its barrier");
}

/// The assembler gives each thread of such a kernel as many as its bounds allow. Zero if it has no bounds, in
/// which case it ignores setmaxnreg.
u32 first_registers(const Function& kernel) {
  constexpr u64 of_multiprocessor = 65536, of_thread = 256, step = 8;
  const u64 threads = std::max(kernel.most_threads, kernel.required_threads);
  const u64 allowed =
      threads == 0 ? 0 : of_multiprocessor / threads / std::max<u64>(kernel.least_blocks, 1) / step * step;
  return static_cast<u32>(std::min(kernel.most_registers != 0 ? kernel.most_registers : allowed, of_thread));
}

bool set_registers(const Instruction& instruction, Warp& warp, Mask /*lanes*/) {
  const u32 first = first_registers(*warp.block.launch.kernel.function);
  if (first == 0) return true;
  u64 taken = instruction.mode;
  for (const Warp& other : warp.block.warps) {
    if (&other != &warp && other.alive != 0) taken += other.own_registers != 0 ? other.own_registers : first;
  }
  if (taken > u64{first} * warp.block.warps.size()) return false;
  if (std::exchange(warp.own_registers, instruction.mode) == instruction.mode) return true;
  for (Warp& other : warp.block.warps) other.wake(Path::Wait::others);
  return true;
}

void decode_registers(Decoder& d) {
  d.required({"inc", "dec"});
  d.kernel().moves_registers = true;
  emit_convergence(d);
  d.attempt(set_registers, "more registers than the other warps of its block have given up").mode =
      static_cast<u32>(d.operand(0).value);
}

}  // namespace

Opcodes cluster_opcodes() {
  return {{"barrier.cluster.arrive", decode_arrival},
          {"barrier.cluster.wait", decode_wait},
          {"setmaxnreg", decode_registers}};
}

}  // namespace conformance::ptx
