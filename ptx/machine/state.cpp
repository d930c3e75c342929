#include "ptx/machine/state.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "ptx/machine/cluster.hpp"

namespace conformance::ptx {
namespace {

void set_up(Warp& warp, const Launch& launch) {
  const Kernel& kernel = launch.kernel;
  for (unsigned lane = 0; lane < warp_size && warp.thread(lane) < launch.block.count(); ++lane) {
    warp.present |= 1U << lane;
    const Dim3 index = launch.block.at(warp.thread(lane));
    warp.surroundings.thread_index[0][lane] = index.x;
    warp.surroundings.thread_index[1][lane] = index.y;
    warp.surroundings.thread_index[2][lane] = index.z;
  }
  warp.surroundings.block_size = {launch.block.x, launch.block.y, launch.block.z};
  warp.surroundings.parameters = launch.parameters.data;
  warp.registers.resize(kernel.register_bytes);
  warp.frame = {warp.registers.data(), kernel.constants.data()};
  warp.stack_data.resize(std::size_t{kernel.stack_bytes} * warp_size);
  warp.stacks = {.name = "its local memory",
                 .bytes = warp.stack_data.size(),
                 .data = warp.stack_data.data(),
                 .window = Window::local,
                 .is_scratch = true};
}

void clear(Frame frame, Slot row) {
  if (row.width == Slot::Width::predicate) return frame.set_mask(row, all_lanes, 0);
  // A memset would be a string instruction, which is slow to start.
  for (std::size_t lane = 0; lane < warp_size; lane += 8) {
    store_at(frame.out(row) + lane, Words{});
    if (row.width == Slot::Width::wide) store_at(frame.out(row) + warp_size + lane, Words{});
  }
}

}  // namespace

std::string to_text(Dim3 index) { return fmt::format("({}, {}, {})", index.x, index.y, index.z); }

void report(const Launch& launch, Finding::Kind kind, const Statement* first, const Statement* second,
            const std::function<std::string()>& message) {
  launch.findings.add(kind, first, second, [&] {
    const Module& module = *launch.kernel.module;
    return Finding(kind, fmt::format("{}, in {}", message(), launch.kernel.name), {},
                   {module.line_of(*first), module.line_of(*second)});
  });
}

void Warp::begin_doubt(const Doubt& latest) {
  doubt = latest;
  if (has_twin) return;
  has_twin = true;
  twin_registers = registers;
  twin = {twin_registers.data(), frame.constants};
}

void Warp::note_poll(const Instruction& instruction, std::uint64_t seen) {
  block.last_poll.resize(block.launch.kernel.code.size());
  if (std::exchange(block.last_poll[instruction.number], seen) == seen) ++polls;
}

bool Warp::wake(Path::Wait wait) {
  bool any = false;
  for (Path& path : paths) {
    if (path.wait != wait) continue;
    path.wait = Path::Wait::nothing;
    any = true;
  }
  return any;
}

std::string Warp::who(const Instruction& instruction, unsigned lane) const {
  return fmt::format("thread {} of block {} at {}", to_text(block.launch.block.at(thread(lane))),
                     to_text(block.index), block.launch.kernel.module->describe(*instruction.statement));
}

void Warp::fail(Finding::Kind kind, const std::string& what, const Instruction& instruction, unsigned lane,
                std::optional<std::uint64_t> address) const {
  throw Finding(kind, fmt::format("{}, by {}, in {}", what, who(instruction, lane), block.launch.kernel.name),
                address, {block.launch.kernel.module->line_of(*instruction.statement)});
}

void Warp::check_agreement(Mask differing, std::string_view what, const Instruction& instruction) const {
  if (differing != 0)
    block.watchers.tell(Topic::undefined_values, &Watcher::use_undefined, *this, instruction, differing,
                        what);
}

Block::Block(Cluster& own_cluster, Launch& own_launch, const Watchers& own_watchers, std::size_t own_seat)
    : cluster(own_cluster),
      launch(own_launch),
      watchers(own_watchers),
      seat(own_seat),
      rank(static_cast<std::uint32_t>(seat % launch.cluster().count())),
      known_areas(2 * launch.kernel.code.size()) {
  warps.reserve((launch.block.count() + warp_size - 1) / warp_size);
  for (unsigned i = 0; std::uint64_t{i} * warp_size < launch.block.count(); ++i)
    set_up(warps.emplace_back(Warp{*this, i}), launch);
  shared_data.resize(launch.kernel.static_shared_bytes() + launch.dynamic_shared_bytes);
  std::byte* data = shared_data.data();
  for (const SharedArray& array : launch.kernel.shared) {
    const std::uint64_t bytes = shared.empty() ? launch.dynamic_shared_bytes : array.bytes;
    shared.push_back({.name = fmt::format("{} ({} bytes)", array.name, bytes),
                      .address = array.address,
                      .bytes = bytes,
                      .data = data,
                      .window = Window::shared,
                      .rank = static_cast<std::uint8_t>(rank),
                      .number = static_cast<std::uint16_t>(shared.size()),
                      .is_scratch = true,
                      .finds_races = true});
    data += bytes;
  }
}

void Block::begin(std::uint64_t own_number) {
  number = own_number;
  index = launch.grid.at(number);
  watchers.tell(Topic::blocks, &Watcher::begin_block, *this);
  barriers = {};
  mbarriers.clear();
  repeated_wait = {};
  warpgroups = {};
  // Nothing is left of the block before, since which that is depends on the number of cores.
  idle_turns = 0;
  cycles = opened_barriers = 0;
  last_poll.clear();
  std::ranges::fill(shared_data, launch.settings.shared_poison);
  // Otherwise the time of an earlier block's access shows that it is settled.
  const bool forgets_accesses = launch.kernel.has_asynchronous_work || cluster.blocks.size() > 1;
  for (Area& array : shared) {
    array.mark_unwritten();
    if (forgets_accesses) array.shadow.clear();
  }
  for (Warp& warp : warps) {
    live_warps |= 1U << warp.index;
    warp.alive = warp.present;
    warp.paths.assign(1, {launch.kernel.main->entry, warp.present});
    warp.has_twin = false;
    warp.polls = 0;
    warp.has_failed_wait = warp.is_at_barrier = false;
    warp.cluster_arrived = warp.cluster_may_pass = 0;
    warp.own_registers = 0;
    warp.surroundings.block_index = {index.x, index.y, index.z};
    warp.holding_groups = 0;
    warp.holds.assign(launch.kernel.product_registers, {});
    if (std::exchange(warp.threads_are_used, false)) warp.threads.fill({.routine = launch.kernel.main});
    warp.copies.clear();
    for (const Slot row : launch.kernel.rows_read_early) clear(warp.frame, row);
    if (warp.stack_data.empty()) continue;
    std::ranges::fill(warp.stack_data, launch.settings.shared_poison);
    warp.stacks.mark_unwritten();
  }
}

}  // namespace conformance::ptx
