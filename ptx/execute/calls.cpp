#include "ptx/execute/calls.hpp"

#include <algorithm>

namespace conformance::ptx {
namespace {

void pass(Warp& warp, unsigned lane, const std::vector<Extent>& from, std::uint32_t from_base,
          const std::vector<Extent>& to, std::uint32_t to_base) {
  const std::size_t own = std::size_t{lane} * warp.block.launch.kernel.stack_bytes;
  for (std::size_t i = 0; i < std::min(from.size(), to.size()); ++i) {
    for (std::byte* const bytes : {warp.stack_data.data(), warp.stacks.difference.to_change()})
      std::copy_n(bytes + own + from_base + from[i].offset, std::min(from[i].bytes, to[i].bytes),
                  bytes + own + to_base + to[i].offset);
  }
}

/// What an earlier call has left there is not the new one's.
void mark_frame_unwritten(Warp& warp, unsigned lane, std::uint32_t base, const Routine& routine) {
  const Launch& launch = warp.block.launch;
  const std::size_t start = std::size_t{lane} * launch.kernel.stack_bytes + base;
  std::fill_n(warp.stack_data.data() + start, routine.stack_bytes, launch.settings.shared_poison);
  std::fill_n(warp.stacks.difference.to_change(start), routine.stack_bytes, unwritten_difference);
}

}  // namespace

std::uint32_t enter_function(Warp& warp, const Instruction& call, unsigned lane) {
  const Kernel& kernel = warp.block.launch.kernel;
  const auto found = kernel.routines.find(warp.frame.get(call.in[0], lane));
  if (found == kernel.routines.end() || &found->second == kernel.main)
    warp.fail(Finding::Kind::trap, "a call of what is no function of this module", call, lane);
  const Routine& callee = found->second;
  Thread& thread = warp.threads[lane];
  const std::uint32_t base = thread.stack_base + thread.routine->stack_bytes;
  constexpr std::size_t deepest = 1024;
  if (base + callee.stack_bytes > kernel.stack_bytes || thread.calls.size() == deepest)
    warp.fail(Finding::Kind::unsupported, "recursion deeper than the interpreter's stack allows", call, lane);
  warp.threads_are_used = true;
  Call& made = thread.calls.emplace_back(
      Call{thread.routine, static_cast<std::uint32_t>(&call - kernel.code.data()), thread.stack_base, {}});
  if (std::ranges::count(thread.calls, &callee, &Call::caller) > 0) {
    for (const Slot slot : callee.registers)
      made.saved.insert(made.saved.end(), {warp.frame.get(slot, lane),
                                           (warp.has_twin ? warp.twin : warp.frame).get(slot, lane)});
  }
  mark_frame_unwritten(warp, lane, base, callee);
  pass(warp, lane, kernel.calls[call.mode].arguments, thread.stack_base, callee.parameters, base);
  thread.routine = &callee;
  thread.stack_base = base;
  return callee.entry;
}

std::uint32_t leave_function(Warp& warp, unsigned lane) {
  const Kernel& kernel = warp.block.launch.kernel;
  Thread& thread = warp.threads[lane];
  const Call call = std::move(thread.calls.back());
  thread.calls.pop_back();
  pass(warp, lane, thread.routine->results, thread.stack_base,
       kernel.calls[kernel.code[call.site].mode].results, call.stack_base);
  for (std::size_t i = 0; i < call.saved.size(); i += 2) {
    warp.frame.set(thread.routine->registers[i / 2], lane, call.saved[i]);
    if (warp.has_twin) warp.twin.set(thread.routine->registers[i / 2], lane, call.saved[i + 1]);
  }
  thread.routine = call.caller;
  thread.stack_base = call.stack_base;
  return call.site + 1;
}

}  // namespace conformance::ptx
