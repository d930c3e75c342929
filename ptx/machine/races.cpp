#include "ptx/machine/races.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace conformance::ptx {

RaceDetector::RaceDetector(const Access& access, Area& area)
    : access_(access),
      area_(area),
      ordering_(access.warp.block.ordering),
      is_global_(area.window == Window::global),
      own_since_(is_global_ ? ordering_.resumed() : 0),
      settled_before_(ordering_.last_full_barrier()) {
  own_.time = ordering_.now();
  own_.thread = access.warp.thread(0);
  own_.kind = access.instruction.strength;
  own_.instruction =
      static_cast<std::uint32_t>(&access.instruction - access.warp.block.launch.kernel.code.data());
}

inline Stamp RaceDetector::stamp_of(unsigned lane) const {
  Stamp stamp = own_;
  stamp.thread |= lane;
  return stamp;
}

inline unsigned RaceDetector::distance(Stamp earlier, unsigned thread) const {
  if (earlier.time < own_since_) return earlier.time == 0 ? 0 : 3;
  if (earlier.time < settled_before_ || (earlier.thread == thread && earlier.time != Stamp::in_flight))
    return 0;
  return earlier.thread / warp_size == thread / warp_size ? 1 : 2;
}

bool RaceDetector::conflicts(Stamp earlier, bool earlier_writes, bool writes, unsigned thread) const {
  // Volatile does not make the lanes of a warp run in step, though much old code takes it to.
  const bool relies_on_step = !is_global_ && earlier.kind == Stamp::is_volatile &&
                              own_.kind == Stamp::is_volatile &&
                              earlier.thread / warp_size == thread / warp_size;
  if (earlier.is_strong() && own_.is_strong() && !relies_on_step) return false;
  if (!writes && (earlier.kind == Stamp::agreed || earlier.kind == Stamp::compare_and_swap)) return false;
  if (!earlier_writes && own_.kind == Stamp::compare_and_swap) return false;
  return !is_between_copies(earlier, earlier_writes, writes) &&
         !ordering_.precedes(earlier, thread, is_global_);
}

// Triton, whose kernels state their number of threads, gives several of them a copy of each element of a
// small tile. All load it and one stores the result, so an update in place looks like a race. And all put
// their copy of a sum in shared memory, though each has rounded in its own way. `schedule` finds any effect
// of either.
bool RaceDetector::is_between_copies(Stamp earlier, bool earlier_writes, bool writes) const {
  if (access_.warp.block.launch.kernel.function->required_threads == 0) return false;
  if (!is_global_) return earlier_writes && writes && earlier.instruction == own_.instruction;
  if (earlier.time < own_since_ || earlier_writes == writes) return false;
  return writes ? earlier.instruction < own_.instruction : own_.instruction < earlier.instruction;
}

void RaceDetector::report_race(Stamp earlier, bool earlier_writes, bool writes, unsigned lane,
                               std::uint64_t offset) const {
  Launch& launch = access_.warp.block.launch;
  const Statement* other = launch.kernel.code[earlier.instruction].statement;
  report(launch, Finding::Kind::race, access_.instruction.statement, other, [&] {
    const std::uint64_t block = is_global_ ? ordering_.block_of(earlier) : access_.warp.block.number;
    const bool is_copy = earlier.time == Stamp::in_flight;
    return fmt::format("a race at {}: {} {} it, and thread {} of block {} at {} {}",
                       describe(area_, area_.address + offset), access_.warp.who(access_.instruction, lane),
                       writes ? "writes" : "reads", to_text(launch.block.at(earlier.thread)),
                       to_text(launch.grid.at(block)), launch.kernel.module->describe(*other),
                       is_copy          ? "has not waited for its copy to there"
                       : earlier_writes ? "wrote it, with nothing to order the two"
                                        : "read it, with nothing to order the two");
  });
}

inline void RaceDetector::read(unsigned lane, std::uint64_t offset) {
  const Stamp own = stamp_of(lane);
  for (Shadow::Cell& cell : area_.shadow.cells(offset, access_.bytes, area_.bytes)) {
    if (distance(cell.write, own.thread) != 0 && conflicts(cell.write, true, false, own.thread)) [[unlikely]]
      report_race(cell.write, true, false, lane, offset);
    const unsigned of_last = distance(cell.reads[0], own.thread);
    if (of_last != 0 && of_last >= distance(cell.reads[1], own.thread)) cell.reads[1] = cell.reads[0];
    cell.reads[0] = own;
  }
}

void RaceDetector::read(const Reach& reach) {
  // A cell keeps two readers, so of a run of lanes at one place only the ends count.
  Mask like_next = 0;
  if (!reach.is_dense) {
    std::uint64_t alike = 0;
#pragma GCC unroll 1
    for (std::size_t lane = 0; lane + 1 < warp_size; ++lane)
      alike |= reach.offsets[lane] == reach.offsets[lane + 1] ? lane_bits<std::uint64_t>[lane] : 0;
    like_next = static_cast<Mask>(alike);
  }
  like_next &= reach.lanes & reach.lanes >> 1;
  for_each_lane(reach.lanes & ~(like_next & like_next << 1),
                [&](unsigned lane) { read(lane, reach.offsets[lane]); });
}

void RaceDetector::write(unsigned lane, std::uint64_t offset, std::uint32_t changed, bool is_asynchronous) {
  Stamp own = stamp_of(lane);
  if (is_asynchronous) own.time = Stamp::in_flight;
  const std::span<Shadow::Cell> cells = area_.shadow.cells(offset, access_.bytes, area_.bytes);
  const unsigned cell_bytes = access_.bytes >> std::countr_zero(cells.size());
  const auto is_racing = [&](Stamp earlier, bool earlier_writes) {
    return distance(earlier, own.thread) != 0 && conflicts(earlier, earlier_writes, true, own.thread);
  };
  std::uint64_t rest = changed;
  for (Shadow::Cell& cell : cells) {
    const bool is_changed = (rest & ((std::uint64_t{1} << cell_bytes) - 1)) != 0;
    rest >>= cell_bytes;
    if (!is_changed) {
      if (is_asynchronous || !is_racing(cell.write, true)) continue;
      // Both writers must still come before any other value.
      if (cell.write.time != Stamp::in_flight) cell.reads[1] = cell.write;
      cell.write = own;
      cell.write.kind = Stamp::agreed;
      continue;
    }
    if (is_racing(cell.write, true)) [[unlikely]]
      report_race(cell.write, true, true, lane, offset);
    for (const Stamp reader : cell.reads) {
      if (is_racing(reader, false)) [[unlikely]]
        report_race(reader, false, true, lane, offset);
    }
    cell.write = own;
  }
}

void await_copies(Warp& warp, Mask lanes, std::optional<std::uint32_t> groups_left) {
  for_each_lane(lanes, [&](unsigned lane) {
    Thread& thread = warp.threads[lane];
    std::erase_if(thread.copies, [&](const AsyncCopy& copy) {
      if (groups_left && copy.group + *groups_left >= thread.committed) return false;
      for (Shadow::Cell& cell : copy.area->shadow.cells(copy.offset, copy.bytes, copy.area->bytes)) {
        if (cell.write.time == Stamp::in_flight && cell.write.thread == warp.thread(lane))
          cell.write.time = warp.block.ordering.now();
      }
      return true;
    });
  });
}

}  // namespace conformance::ptx
