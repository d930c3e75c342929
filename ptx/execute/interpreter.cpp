// Of the lanes that can run, those at the lowest address go first, and stop where the next ones stand. So
// lanes that have parted run together again as soon as they can.
#include "ptx/execute/interpreter.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "ptx/execute/calls.hpp"
#include "ptx/execute/meetings.hpp"
#include "ptx/machine/cluster.hpp"

namespace conformance::ptx {
namespace {

Mask passing(const Instruction& instruction, Frame frame, Mask lanes) {
  return instruction.is_guarded ? lanes & (*frame.out(instruction.guard) ^ instruction.guard_flip) : lanes;
}

/// It looks first, since a store would take the cache line from all other cores.
void note_entry(const Kernel& kernel, std::uint32_t at) {
  const std::atomic_ref mark(kernel.entered[at]);
  if (mark.load(std::memory_order_relaxed) == 0) mark.store(1, std::memory_order_relaxed);
}

/// Returns what these lanes seem to be waiting for. Others should then have their turn.
Path::Wait go_round_loop(Warp& warp, const Instruction& branch, Mask lanes) {
  const Launch& launch = warp.block.launch;
  const bool looks_round = ++warp.block.loops % 1024 == 0;
  // It may be waiting for what the failed one was to write.
  if (looks_round && launch.first_failed != nullptr && *launch.first_failed < warp.block.cluster.number)
    throw std::runtime_error("an earlier block has failed");
  if (looks_round && launch.settings.patience.count() > 0 &&
      std::chrono::steady_clock::now() - launch.started > launch.settings.patience)
    warp.fail(
        Finding::Kind::timeout,
        fmt::format("no end within {:g} s: a loop is still being run", launch.settings.patience.count()),
        branch, first_of(lanes));
  const bool has_failed_wait = std::exchange(warp.has_failed_wait, false);
  if (warp.polls < 2) return has_failed_wait ? Path::Wait::phase : Path::Wait::nothing;
  warp.polls = 0;
  constexpr std::uint32_t most_idle_turns = 1 << 22;
  if (warp.block.polls_host && ++warp.block.idle_turns > most_idle_turns)
    warp.fail(
        Finding::Kind::unsupported,
        "the interpreter cannot wait for the host, which goes on only after the launch: a flag is polled",
        branch, first_of(lanes));
  return Path::Wait::turn;
}

/// For the instructions after which lanes may be anywhere.
void leave_straight_run(Warp& warp, const Instruction& instruction, std::uint32_t at, Mask lanes) {
  const auto scatter = [&](auto next_of) {
    for_each_lane(lanes, [&](unsigned lane) { warp.paths.push_back({next_of(lane), 1U << lane}); });
  };
  switch (instruction.flow) {
    case Flow::call:
      return scatter([&](unsigned lane) { return enter_function(warp, instruction, lane); });
    case Flow::leave_function:
      return scatter([&](unsigned lane) { return leave_function(warp, lane); });
    case Flow::indexed_branch:
      return scatter([&](unsigned lane) {
        const std::uint32_t choice = warp.frame.in(instruction.in[0])[lane];
        if (warp.has_twin)
          warp.check_agreement((choice != warp.twin.in(instruction.in[0])[lane] ? 1U : 0U) << lane,
                               "a branch", instruction);
        if (choice >= instruction.mode)
          warp.fail(Finding::Kind::trap, "a branch beyond its table", instruction, lane);
        return at + 1 + choice;
      });
    case Flow::exit:
      warp.copies.await(warp, lanes, std::nullopt);
      warp.alive &= ~lanes;
      if (warp.alive == 0) note_exit(warp);
      return warp.block.cluster.end_phase_if_all_have_come();
    case Flow::attempt:
      return warp.paths.push_back({at, lanes, Path::Wait::others});
    case Flow::barrier:
      return warp.paths.push_back({at, lanes, Path::Wait::barrier});
    case Flow::await_predecessor:
      warp.block.watchers.tell(Topic::blocks, &Watcher::await_predecessor, warp.block);
      return warp.paths.push_back(
          {at + 1, lanes,
           warp.block.launch.await_predecessor ? Path::Wait::predecessor : Path::Wait::nothing});
    default:
      return warp.paths.push_back({at, lanes, Path::Wait::lanes});
  }
}

/// Leaves the lanes among the warp's paths again, unless they exit.
void run_path(Warp& warp, std::uint32_t start, const Mask lanes, std::uint32_t limit) {
  const Kernel& kernel = warp.block.launch.kernel;
  const Instruction* const code = kernel.code.data();
  const Instruction* const end = code + limit;
  const Frame frame = warp.frame;
  note_entry(kernel, start);
  const Instruction* next = code + start;
  while (next < end) {
    // With all lanes here, no others stand within the stretch.
    if (const Stretch& stretch = next->compiled; stretch.run != nullptr && lanes == all_lanes &&
                                                 !warp.has_twin &&
                                                 !(stretch.skips_holds && warp.may_hold_registers())) {
      stretch.run(frame.registers, frame.constants, warp, warp.surroundings);
      if (stretch.collective != nullptr)
        warp.block.watchers.tell(Topic::order, &Watcher::converge, warp, lanes, *stretch.collective);
      next += stretch.length;
      continue;
    }
    const Instruction& instruction = *next++;
    Mask active = passing(instruction, frame, lanes);
    if (instruction.flow == Flow::pure) [[likely]] {
      if (warp.has_twin) [[unlikely]]
        instruction.pure(instruction, warp.twin, passing(instruction, warp.twin, lanes));
      if (active != 0) instruction.pure(instruction, frame, active);
      continue;
    }
    if (warp.has_twin)
      warp.check_agreement(active ^ passing(instruction, warp.twin, lanes), "a condition", instruction);
    if (instruction.flow == Flow::effect) {
      active &= instruction.lanes;
      if (active != 0) instruction.effect(instruction, warp, active);
      continue;
    }
    const auto after = static_cast<std::uint32_t>(next - code);
    if (active == 0 || (instruction.flow == Flow::collective && try_collective(warp, instruction, active)) ||
        (instruction.flow == Flow::attempt && instruction.attempt(instruction, warp, active))) {
      note_entry(kernel, after);
      continue;
    }
    if (active != lanes) warp.paths.push_back({after, lanes & ~active});
    if (instruction.flow != Flow::branch) return leave_straight_run(warp, instruction, after - 1, active);
    const auto target = static_cast<std::uint32_t>(instruction.immediate);
    const Path::Wait wait = target < after ? go_round_loop(warp, instruction, active) : Path::Wait::nothing;
    if (active != lanes || wait != Path::Wait::nothing) return warp.paths.push_back({target, active, wait});
    note_entry(kernel, target);
    next = code + target;
  }
  warp.paths.push_back({static_cast<std::uint32_t>(next - code), lanes});
}

}  // namespace

bool run_warp(Warp& warp) {
  const auto nowhere = static_cast<std::uint32_t>(warp.block.launch.kernel.code.size());
  for (bool has_run = false;; has_run = true) {
    // Mostly all lanes are at one place.
    if (warp.paths.size() == 1 && warp.paths[0].wait == Path::Wait::nothing) {
      const Path only = warp.paths[0];
      warp.paths.clear();
      run_path(warp, only.next, only.lanes, nowhere);
      continue;
    }
    if (warp.paths.empty() || warp.is_at_barrier) return has_run;
    std::uint32_t lowest = nowhere;
    std::uint32_t limit = nowhere;
    for (const Path& path : warp.paths) {
      if (path.wait != Path::Wait::nothing || path.next == lowest) continue;
      limit = std::min(limit, std::max(lowest, path.next));
      lowest = std::min(lowest, path.next);
    }
    if (lowest == nowhere) {
      if (end_waits(warp)) continue;
      return has_run;
    }
    Mask lanes = 0;
    std::erase_if(warp.paths, [&](const Path& path) {
      const bool is_chosen = path.wait == Path::Wait::nothing && path.next == lowest;
      lanes |= is_chosen ? path.lanes : 0;
      return is_chosen;
    });
    run_path(warp, lowest, lanes, limit);
  }
}

}  // namespace conformance::ptx
