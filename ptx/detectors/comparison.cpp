#include "ptx/detectors/comparison.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "ptx/detectors/settled_access.hpp"
#include "ptx/machine/cluster.hpp"

namespace conformance::ptx {
namespace {

/// Holds the lanes of one access against what came before them.
class Comparison {
 public:
  Comparison(const Access& access, const Reach& reach, Ordering& ordering, Completions& completions,
             std::uint32_t time)
      : access_(access),
        reach_(reach),
        area_(*reach.area),
        launch_(access.warp.block.launch),
        ordering_(ordering),
        is_global_(area_.window == Window::global),
        is_common_(ordering.is_common(area_)),
        own_(Stamp::of(time, access.warp.thread(0), access.instruction.strength.kind,
                       access.instruction.number)),
        distances_(ordering, is_common_),
        with_work_(access, area_, ordering, completions) {}

  Mask read(Race& doubted) {
    // A cell keeps two readers, so of a run of lanes at one place only the ends count.
    const auto is_like_next = [&](std::size_t i) {
      const Words own = reach_.offsets.eight(i);
      return own ==
             __builtin_shufflevector(own, reach_.offsets.eight((i + 1) % eights), 1, 2, 3, 4, 5, 6, 7, 8);
    };
    const Mask like_next =
        reach_.is_dense() ? 0 : lanes_where(is_like_next) & reach_.lanes & reach_.lanes >> 1;
    if (is_global_ && has_copies() && like_next == all_lanes >> 1) [[unlikely]]
      return read_scalar(doubted);
    for_each_lane(settled().read(reach_.lanes & ~(like_next & like_next << 1)),
                  [&](unsigned lane) { read(lane); });
    return 0;
  }

  void write(const Stored& stored) {
    for_each_lane(settled().write(stored), [&](unsigned lane) { write(lane, stored); });
  }

 private:
  /// Triton, whose kernels state their number of threads, gives several of them a copy of each element of a
  /// small tile.
  bool has_copies() const { return launch_.kernel.function->required_threads != 0; }

  std::span<ShadowCell> cells_of(unsigned lane) const {
    return area_.shadow.of_access(reach_.offsets[lane], access_.bytes, area_.bytes);
  }

  SettledAccess settled() const { return {access_, reach_, distances_, own_, with_work_}; }

  bool is_of_another_block(Stamp earlier) const {
    return is_common_ && ordering_.block_of(earlier) != access_.warp.block.number;
  }

  bool is_displaced_plain(Stamp stamp) const {
    return stamp.kind == Stamp::displaced &&
           launch_.kernel.code[stamp.instruction].strength.kind == Stamp::plain;
  }

  /// For two accesses that are volatile or atomic.
  bool need_an_order(Stamp earlier, bool earlier_writes, bool writes, unsigned thread) const {
    // Volatile does not make the lanes of a warp run in step, though much old code takes it to.
    if (!is_global_ && earlier.kind == Stamp::is_volatile && own_.kind == Stamp::is_volatile &&
        earlier.thread / warp_size == thread / warp_size)
      return true;
    const bool both_reach_device = launch_.kernel.code[earlier.instruction].strength.reaches_device &&
                                   access_.instruction.strength.reaches_device;
    if (!both_reach_device && is_of_another_block(earlier)) return true;
    const Instruction& reader = writes ? launch_.kernel.code[earlier.instruction] : access_.instruction;
    if (is_global_ && reader.strength.fetches_data && earlier.kind == own_.kind) return true;
    // A volatile store may destroy the other's value, unless its block has looked at some flag since.
    return earlier_writes && writes && earlier.time >= ordering_.last_look() &&
           (own_.kind == Stamp::is_volatile ||
            (earlier.kind == Stamp::is_volatile && own_.kind == Stamp::atomic));
  }

  /// All threads load their copy and one stores the result, so an update in place looks like a race. And all
  /// put their copy of a sum in shared memory, though each has rounded in its own way. `schedule` finds any
  /// effect of either.
  bool is_between_copies(Stamp earlier, bool earlier_writes, bool writes) const {
    if (!has_copies()) return false;
    if (!is_global_) return earlier_writes && writes && earlier.instruction == own_.instruction;
    if (earlier.time < distances_.own_since || earlier_writes == writes) return false;
    return writes ? earlier.instruction < own_.instruction : own_.instruction < earlier.instruction;
  }

  [[gnu::noinline]] bool conflicts(Stamp earlier, bool earlier_writes, bool writes, unsigned thread) const {
    if (earlier.kind == Stamp::asynchronous)
      return with_work_.races_with_work(earlier, earlier_writes, thread);
    if (is_displaced_plain(earlier)) earlier.kind = Stamp::plain;
    const bool are_strong = earlier.is_strong() && own_.is_strong();
    if (are_strong && !need_an_order(earlier, earlier_writes, writes, thread)) return false;
    if (!are_strong && !writes && earlier.kind == Stamp::compare_and_swap) return false;
    // The reader may be one of those that wrote it, unless its block has begun only since.
    if (!writes && earlier.kind == Stamp::agreed && earlier.time >= ordering_.begun()) return false;
    if (!are_strong && !earlier_writes && own_.kind == Stamp::compare_and_swap) return false;
    // Such as a counter that the last block to arrive resets.
    if (!are_strong && writes && earlier.is_strong() && earlier.kind != Stamp::is_volatile &&
        earlier.time < ordering_.last_look())
      return false;
    // A compiler keeps volatile accesses on their side of a shuffle, as it does a read whose value that
    // needs.
    return !is_between_copies(earlier, earlier_writes, writes) &&
           !ordering_.precedes(earlier, !earlier_writes || are_strong, thread, is_common_);
  }

  bool races(Stamp earlier, bool earlier_writes, bool writes, unsigned thread) const {
    return !distances_.precedes(earlier, thread) && conflicts(earlier, earlier_writes, writes, thread);
  }

  std::string describe_race(Stamp earlier, bool earlier_writes, bool writes, unsigned lane) const {
    const Block& own = access_.warp.block;
    // A copy in flight has no time to tell its block by, but reaches only that block's memory.
    const std::uint64_t block = !is_common_                        ? own.number
                                : earlier.time == Stamp::in_flight ? own.cluster.blocks[area_.rank].number
                                                                   : ordering_.block_of(earlier);
    return fmt::format("a race at {}: {} {} it, and thread {} of block {} at {} {}",
                       describe(area_, reach_.offsets[lane], access_.warp),
                       access_.warp.who(access_.instruction, lane), writes ? "writes" : "reads",
                       to_text(launch_.block.at(earlier.thread)), to_text(launch_.grid.at(block)),
                       launch_.kernel.module->describe(*launch_.kernel.code[earlier.instruction].statement),
                       earlier.time == Stamp::in_flight ? "has not waited for its copy to there"
                       : earlier_writes                 ? "wrote it, with nothing to order the two"
                                                        : "read it, with nothing to order the two");
  }

  [[gnu::cold]] void report_race(Stamp earlier, bool earlier_writes, bool writes, unsigned lane) const {
    if (earlier.kind == Stamp::asynchronous)
      return with_work_.report_race(earlier, earlier_writes, reach_.offsets[lane], lane);
    report(launch_, Finding::Kind::race, access_.instruction.statement,
           launch_.kernel.code[earlier.instruction].statement,
           [&] { return describe_race(earlier, earlier_writes, writes, lane); });
  }

  [[gnu::always_inline]] void read(unsigned lane) {
    const Stamp own = own_.of_lane(lane);
    for (ShadowCell& cell : cells_of(lane)) {
      if (races(cell.write, true, false, own.thread)) [[unlikely]]
        report_race(cell.write, true, false, lane);
      if (cell.reads[1].kind == Stamp::displaced && races(cell.reads[1], true, false, own.thread))
          [[unlikely]]
        report_race(cell.reads[1], true, false, lane);
      distances_.add_to_reads(cell, own);
    }
  }

  /// Atomics do not race with each other, so the one that is last must not hide the write before it.
  void keep_earlier_write(ShadowCell& cell, Stamp own) const {
    const Stamp earlier = cell.write;
    if (earlier.time == 0 || earlier.time == Stamp::in_flight || earlier.kind == Stamp::asynchronous) return;
    if (earlier.is_strong()) {
      // Such as the zeroing of a sum. The first atomic of another block has been held against it.
      const bool holds_plain = is_displaced_plain(cell.reads[1]) &&
                               (is_global_ ? !is_of_another_block(cell.reads[1])
                                           : cell.reads[1].time >= ordering_.last_full_barrier());
      if (holds_plain || own.kind != Stamp::atomic || earlier.kind != Stamp::atomic ||
          distances_.of(earlier, own.thread) <= distances_.of(cell.reads[1], own.thread))
        return;
    }
    cell.reads[1] = earlier.as(Stamp::displaced);
  }

  /// In Triton every thread loads a scalar and the first stores it. The others' copies are mostly dead.
  [[gnu::noinline]] Mask read_scalar(Race& doubted) {
    const Stamp earlier = cells_of(0).front().write;
    if (earlier.time == 0 || earlier.kind == Stamp::asynchronous || is_of_another_block(earlier)) {
      read(0);
      for (ShadowCell& cell : cells_of(0)) cell.reads[0].thread = 0;
      return 0;
    }
    Mask lanes = 0;
    for (unsigned lane = 0; lane < warp_size; ++lane)
      lanes |= (races(earlier, true, false, own_.thread | lane) ? 1U : 0U) << lane;
    if (lanes != 0)
      doubted = {access_.instruction.statement, launch_.kernel.code[earlier.instruction].statement,
                 describe_race(earlier, true, false, first_of(lanes))};
    return lanes;
  }

  /// By words, since two values that share some bytes are still two values.
  [[gnu::always_inline]] bool changes(const ShadowCell& cell, unsigned lane, unsigned first, unsigned count,
                                      const Stored& stored) const {
    const std::uint64_t offset = reach_.offsets[lane] + first;
    const std::size_t place = std::size_t{lane} * access_.bytes + first;
    const std::byte* value = area_.data + offset;
    const std::byte* difference = area_.difference.empty() ? nullptr : &area_.difference[offset];
    // An earlier lane's store has not landed yet.
    if (const unsigned other = cell.write.thread - own_.thread;
        other < lane && has(reach_.lanes, other) && reach_.offsets[other] == reach_.offsets[lane]) {
      value = &stored.values[std::size_t{other} * access_.bytes + first];
      difference = stored.has_differences && difference != nullptr
                       ? &stored.differences[std::size_t{other} * access_.bytes + first]
                       : nullptr;
    }
    if (differ(value, &stored.values[place], count)) return true;
    static constexpr std::array<std::byte, Stored::most_bytes> none{};
    return difference != nullptr &&
           differ(difference, stored.has_differences ? &stored.differences[place] : none.data(), count);
  }

  /// Threads may well write one value to one place.
  [[gnu::always_inline]] void write(unsigned lane, const Stored& stored) {
    Stamp own = own_.of_lane(lane);
    if (stored.is_in_flight) own.time = Stamp::in_flight;
    const std::span<ShadowCell> cells = cells_of(lane);
    const unsigned cell_bytes = access_.bytes >> std::countr_zero(cells.size());
    const unsigned compared = std::max(cell_bytes, std::min(access_.bytes, 4U));
    for (unsigned i = 0; i < cells.size(); ++i) {
      ShadowCell& cell = cells[i];
      if (!changes(cell, lane, i * cell_bytes & ~(compared - 1), compared, stored)) {
        if (stored.is_in_flight) continue;
        if (!races(cell.write, true, true, own.thread)) {
          if (!own.is_strong()) distances_.add_to_reads(cell, own.as(Stamp::agreed));
          continue;
        }
        // Both writers must still come before any other value.
        if (cell.write.kind == Stamp::asynchronous) continue;
        if (cell.write.time != Stamp::in_flight) cell.reads[1] = cell.write;
        cell.write = own;
        if (!own.is_strong()) cell.write.kind = Stamp::agreed;
        continue;
      }
      if (races(cell.write, true, true, own.thread)) [[unlikely]]
        report_race(cell.write, true, true, lane);
      for (Stamp& reader : cell.reads) {
        if (races(reader, reader.is_of_write(), true, own.thread)) [[unlikely]]
          report_race(reader, reader.is_of_write(), true, lane);
        // Or else it would keep later readers out for good.
        if (reader.kind == Stamp::asynchronous) reader = {};
      }
      if (access_.use == Use::update) keep_earlier_write(cell, own);
      cell.write = own;
    }
  }

  const Access& access_;
  const Reach& reach_;
  Area& area_;
  const Launch& launch_;
  Ordering& ordering_;
  bool is_global_, is_common_;
  Stamp own_;
  Distances distances_;
  mutable AsyncComparison with_work_;
};

}  // namespace

Mask compare_read(const Access& access, const Reach& reach, Ordering& ordering, Completions& completions,
                  Race& doubted) {
  return Comparison(access, reach, ordering, completions, ordering.now()).read(doubted);
}

void enter_read(const Access& access, const Reach& reach, Ordering& ordering, Completions& completions,
                std::uint32_t time) {
  Race none;
  Comparison(access, reach, ordering, completions, time).read(none);
}

void compare_write(const Access& access, const Reach& reach, Ordering& ordering, Completions& completions,
                   const Stored& stored) {
  Comparison(access, reach, ordering, completions, ordering.now()).write(stored);
}

}  // namespace conformance::ptx
