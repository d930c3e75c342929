#include "ptx/execute/meetings.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <boost/container/static_vector.hpp>

#include "ptx/machine/cluster.hpp"

namespace conformance::ptx {
namespace {

const Instruction& instruction_of(const Warp& warp, const Path& path) {
  return warp.block.launch.kernel.code[path.next];
}
Mask members_of(const Warp& warp, const Instruction& instruction, unsigned lane) {
  return warp.frame.in(instruction.in.back())[lane];
}

[[gnu::always_inline]] inline void run_work(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (instruction.pure != nullptr)
    warp.in_each_frame([&](Frame frame) { instruction.pure(instruction, frame, lanes); });
  if (instruction.effect != nullptr) instruction.effect(instruction, warp, lanes);
}

void run_collective(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (instruction.needs_whole_warp && lanes != all_lanes)
    warp.fail(Finding::Kind::barrier,
              instruction.statement->opcode + " in a warp that lacks some lanes, which PTX leaves undefined",
              instruction, first_of(lanes));
  // Tiles of a warp may arrive together, and each meets only itself. A result may overwrite its mask.
  boost::container::static_vector<Mask, warp_size> tiles;
  for (Mask rest = lanes; rest != 0; rest &= ~tiles.back())
    tiles.push_back((members_of(warp, instruction, first_of(rest)) & lanes) | 1U << first_of(rest));
  run_work(warp, instruction, lanes);
  for (const Mask tile : tiles)
    warp.block.watchers.tell(Topic::order, &Watcher::converge, warp, tile, instruction);
}

/// Lanes at several places may meet if each has the same opcode. Their operands come together in the spare
/// rows.
void run_across_paths(Warp& warp, const std::vector<Path>& paths, Mask group) {
  const Instruction& first = instruction_of(warp, paths.front());
  static thread_local Instruction joint;  // A finding may still name it.
  joint = first;
  std::uint32_t row = 0;
  for (Slots* slots : {&joint.in, &joint.out}) {
    for (Slot& slot : *slots) slot = {row++ * Kernel::spare_row_bytes, slot.width};
  }
  const auto move = [&](bool inward) {
    for (const Path& path : paths) {
      const Slots& from = inward ? instruction_of(warp, path).in : joint.out;
      const Slots& to = inward ? joint.in : instruction_of(warp, path).out;
      warp.in_each_frame([&](Frame frame) {
        for (std::size_t i = 0; i < from.size(); ++i)
          for_each_lane(path.lanes, [&](unsigned lane) { frame.set(to[i], lane, frame.get(from[i], lane)); });
      });
    }
  };
  move(true);
  run_collective(warp, joint, group);
  move(false);
}

bool end_collective(Warp& warp, const Instruction& instruction, Mask group) {
  const bool may_be_apart = instruction.statement->opcode.find(".aligned") == std::string::npos;
  std::vector<Path> found;
  Mask present = 0;
  for (const Path& path : warp.paths) {
    const Instruction& own = instruction_of(warp, path);
    if (path.wait != Path::Wait::lanes ||
        (&own != &instruction && (!may_be_apart || own.statement->opcode != instruction.statement->opcode)))
      continue;
    Mask agreeing = 0;
    for_each_lane(path.lanes & group, [&](unsigned lane) {
      agreeing |= ((members_of(warp, own, lane) & warp.alive) == group ? 1U : 0U) << lane;
    });
    if (agreeing != 0) found.push_back({path.next, agreeing});
    present |= agreeing;
  }
  if (present != group) return false;
  const bool is_one_place = std::ranges::count(found, found.front().next, &Path::next) == std::ssize(found);
  is_one_place ? run_collective(warp, instruction, group) : run_across_paths(warp, found, group);
  for (Path& path : warp.paths) path.lanes &= ~group;
  std::erase_if(warp.paths, [](const Path& path) { return path.lanes == 0; });
  for (const Path& path : found) warp.paths.push_back({path.next + 1, path.lanes});
  return true;
}

void go_past_barrier(Warp& warp, const Barrier& barrier) {
  warp.is_at_barrier = false;
  for (Path& path : warp.paths) {
    const Instruction& instruction = instruction_of(warp, path);
    const std::uint32_t result = (instruction.mode & barrier_counts) != 0 ? barrier.votes
                                 : (instruction.mode & barrier_all) != 0  ? barrier.votes == barrier.voters
                                                                          : barrier.votes != 0;
    for (const Slot slot : instruction.out)
      warp.in_each_frame([&](Frame frame) {
        for_each_lane(path.lanes, [&](unsigned lane) { frame.set(slot, lane, result); });
      });
    path = {path.next + 1, path.lanes};
  }
}

void open_if_full(Block& block, Barrier& barrier) {
  const bool is_full = barrier.expected_threads != 0 ? barrier.threads >= barrier.expected_threads
                                                     : (block.live_warps & ~barrier.arrived) == 0;
  if (barrier.arrived == 0 || !is_full) return;
  block.watchers.tell(Topic::order, &Watcher::open_barrier, block, barrier);
  for_each_lane(barrier.waiting, [&](unsigned index) { go_past_barrier(block.warps[index], barrier); });
  barrier = {};
  // Ever more rarely, since padding is never written.
  if (!std::has_single_bit(++block.opened_barriers)) return;
  for (const Area& array : block.shared) array.difference.look_again();
}

/// The compiler may have copied one line's barrier to several places.
void check_is_same(const Warp& warp, const Instruction& own, const Instruction& other, unsigned lane) {
  const Module& module = *warp.block.launch.kernel.module;
  if (&own == &other || (own.mode & other.mode & barrier_aligned) == 0) return;
  if (module.have_one_origin(*own.statement, *other.statement)) return;
  warp.fail(Finding::Kind::barrier,
            fmt::format("a divergent barrier: other threads wait at {}, and this one is met",
                        module.describe(*other.statement)),
            own, lane);
}

/// Lanes that have exited count as having come, as on every GPU since Volta.
void arrive_at_barrier(Warp& warp) {
  const Instruction& instruction = instruction_of(warp, warp.paths.front());
  const unsigned first = first_of(warp.paths.front().lanes);
  const std::uint32_t number = warp.frame.in(instruction.in[0])[first];
  const std::uint32_t expected = warp.frame.in(instruction.in[1])[first];
  if (number >= warp.block.barriers.size() || expected % warp_size != 0)
    warp.fail(Finding::Kind::barrier,
              fmt::format("a barrier with the number {} for {} threads, which no GPU has", number, expected),
              instruction, first);
  Barrier& barrier = warp.block.barriers[number];
  if (barrier.arrived == 0) barrier = {.expected_threads = expected, .first = &instruction};
  const auto count_of = [&](std::uint32_t threads) {
    return threads != 0 ? threads : warp.block.warps.size() * warp_size;
  };
  if (count_of(expected) != count_of(barrier.expected_threads))
    warp.fail(
        Finding::Kind::barrier,
        fmt::format("barrier {} for {} threads, which others have reached at {} for {}", number,
                    count_of(expected), warp.block.launch.kernel.module->describe(*barrier.first->statement),
                    count_of(barrier.expected_threads)),
        instruction, first);
  for (const Path& path : warp.paths) {
    const Instruction& own = instruction_of(warp, path);
    const unsigned lane = first_of(path.lanes);
    if (warp.frame.in(own.in[0])[lane] != number) fail_as_stuck(warp);
    check_is_same(warp, own, expected == 0 ? *barrier.first : instruction, lane);
    const Mask votes = *warp.frame.in(own.in[2]) & path.lanes;
    if (warp.has_twin)
      warp.check_agreement(votes ^ (*warp.twin.in(own.in[2]) & path.lanes), "a vote at a barrier", own);
    barrier.votes += static_cast<std::uint32_t>(std::popcount(votes));
    barrier.voters += static_cast<std::uint32_t>(std::popcount(path.lanes));
  }
  barrier.arrived |= 1U << warp.index;
  barrier.threads += warp_size;
  if ((instruction.mode & barrier_waits) != 0) {
    barrier.waiting |= 1U << warp.index;
    warp.is_at_barrier = true;
  } else {
    warp.block.watchers.tell(Topic::order, &Watcher::arrive, warp);
    go_past_barrier(warp, barrier);
  }
  open_if_full(warp.block, barrier);
}

}  // namespace

bool try_collective(Warp& warp, const Instruction& instruction, Mask lanes) {
  Mask awaited = 0;
  Mask left_out = 0;
  if (instruction.in.back().is_constant) {
    awaited = members_of(warp, instruction, 0);
    if ((awaited & lanes) == all_lanes) [[likely]] {
      run_work(warp, instruction, lanes);
      warp.block.watchers.tell(Topic::order, &Watcher::converge, warp, lanes, instruction);
      return true;
    }
    left_out = lanes & ~awaited;
  } else {
    for_each_lane(lanes, [&](unsigned lane) {
      awaited |= members_of(warp, instruction, lane);
      left_out |= ~members_of(warp, instruction, lane) & 1U << lane;
    });
  }
  if (left_out != 0) {
    const unsigned lane = first_of(left_out);
    warp.fail(Finding::Kind::barrier,
              fmt::format("{} with the mask {:#010x}, which leaves out its own lane",
                          instruction.statement->opcode, members_of(warp, instruction, lane)),
              instruction, lane);
  }
  if ((awaited & warp.alive & ~lanes) != 0) return false;
  run_collective(warp, instruction, lanes);
  return true;
}

bool end_waits(Warp& warp) {
  for (const Path& path : warp.paths) {
    const Instruction& instruction = instruction_of(warp, path);
    for (Mask rest = path.wait == Path::Wait::lanes ? path.lanes : 0; rest != 0;) {
      const Mask group = members_of(warp, instruction, first_of(rest)) & warp.alive;
      if (end_collective(warp, instruction, group)) return true;
      rest &= ~group;
    }
  }
  if (warp.paths.empty() || warp.is_at_barrier ||
      std::ranges::count(warp.paths, Path::Wait::barrier, &Path::wait) < std::ssize(warp.paths))
    return false;
  arrive_at_barrier(warp);
  return !warp.is_at_barrier;
}

void note_exit(Warp& warp) {
  warp.block.live_warps &= ~(1U << warp.index);
  for (Barrier& barrier : warp.block.barriers) {
    if (barrier.arrived != 0) open_if_full(warp.block, barrier);
  }
  // Some may be waiting for its registers.
  if (warp.block.launch.kernel.moves_registers) warp.block.cluster.wake(Path::Wait::others);
}

void fail_as_stuck(const Warp& warp) {
  const Path& own = warp.paths.front();
  const Instruction& instruction = instruction_of(warp, own);
  std::string others = "the threads that it waits for have exited";
  for (const Warp& other : warp.block.warps) {
    for (const Path& path : other.paths) {
      if (path.next != own.next && (&other == &warp || warp.paths.size() == 1))
        others = fmt::format("{} waits in {}", other.who(instruction_of(other, path), first_of(path.lanes)),
                             instruction_of(other, path).statement->opcode);
    }
  }
  warp.fail(Finding::Kind::barrier,
            fmt::format("a wait that never ends, since {}: {}", others, instruction.statement->opcode),
            instruction, first_of(own.lanes));
}

}  // namespace conformance::ptx
