// Records an access quickly where everything before it plainly precedes it, as it mostly does.
#pragma once

#include <cstring>

#include "ptx/detectors/async_races.hpp"
#include "ptx/order/distances.hpp"

namespace conformance::ptx {

/// `count` is a power of two. With constant sizes, no function is called.
[[gnu::always_inline]] inline bool differ(const std::byte* first, const std::byte* second, unsigned count) {
  if (count == 4) return std::memcmp(first, second, 4) != 0;
  if (count < 4) return first[0] != second[0] || first[count - 1] != second[count - 1];
  return std::memcmp(first, second, 8) != 0 || std::memcmp(first + count - 8, second + count - 8, 8) != 0;
}

/// `read` and `write` stop at the first lane that needs a closer look, and return the lanes from there on.
class SettledAccess {
 public:
  /// `own` is the stamp of the warp's first lane.
  SettledAccess(const Access& access, const Reach& reach, Distances distances, Stamp own,
                AsyncComparison& with_work)
      : access_(access),
        reach_(reach),
        area_(*reach.area),
        distances_(distances),
        own_(own),
        with_work_(with_work) {}

  Mask read(Mask lanes) const {
    const Distances distances = distances_;
    const Stamp first = own_;
    const Shadow::Finder finder(area_.shadow, access_.bytes);
    for (; lanes != 0; lanes &= lanes - 1) {
      ShadowCell* const cell = finder.only_cell_at(reach_.offsets[first_of(lanes)]);
      const Stamp own = first.of_lane(first_of(lanes));
      if (cell == nullptr || !distances.precedes(cell->write, own.thread) ||
          !distances.precedes(cell->reads[0], own.thread) || cell->reads[1].kind == Stamp::displaced)
        break;
      cell->reads[0] = own;
    }
    return lanes;
  }

  Mask write(const Stored& stored) {
    return access_.bytes == 4    ? write_lanes<4>(stored)
           : access_.bytes == 16 ? write_lanes<16>(stored)
           : access_.bytes == 2  ? write_lanes<2>(stored)
                                 : reach_.lanes;
  }

 private:
  bool has_ended(Stamp reader) {
    return reader.kind == Stamp::asynchronous ? with_work_.is_settled(reader.time)
                                              : distances_.is_settled(reader);
  }

  /// Of pieces of 16 bytes. It knows them only by their places in a stretch of 64.
  static bool are_plainly_apart(const Offsets& offsets) {
    Words low{};
    Words high{};
    for (std::size_t i = 0; i < eights; ++i) {
      const Words places = offsets.eight(i) / Stored::most_bytes;
      const Words bits = (Words{} + 1) << (places & 31);
      const auto is_high = std::bit_cast<Words>((places & 32) != 0);
      low |= bits & ~is_high;
      high |= bits & is_high;
    }
    return std::popcount(union_of(low)) + std::popcount(union_of(high)) == warp_size;
  }

  /// Succeeds if each lane changes a cell of its own, all of which have the same times and kinds, and no
  /// write can race with what they hold. That is usual when a tile is filled again.
  [[gnu::noinline]] bool write_tile(const Stored& stored) {
    constexpr unsigned bytes = Stored::most_bytes;
    if (reach_.lanes != all_lanes) return false;
    const Offsets& offsets = reach_.offsets;
    const Shadow::OfLanes<bytes> cells(area_.shadow, all_lanes, offsets);
    if (cells.empty() || !are_plainly_apart(offsets)) return false;
    const ShadowCell model = cells[0];
    if (!distances_.is_settled(model.write) || !has_ended(model.reads[0]) || !has_ended(model.reads[1]))
      return false;
    const std::byte* const data = area_.data + offsets.start;
    // As whole words, since the compiler would take a stamp apart.
    using Two [[gnu::vector_size(16)]] = std::uint64_t;
    const auto model_reads = load_from<Two>(&model.reads);
    const std::uint64_t model_write = model.write.bits();
    Two unlike_reads{};
    std::uint64_t unlike = 0;
    Two unchanged{};
    offsets.for_each_step(all_lanes, [&](unsigned lane, std::uint32_t step) __attribute__((always_inline)) {
      const auto same = std::bit_cast<Two>(load_from<Two>(data + step) ==
                                           load_from<Two>(&stored.values[std::size_t{lane} * bytes]));
      unchanged |= same & __builtin_shufflevector(same, same, 1, 0);
      unlike |= load_from<std::uint64_t>(&cells[lane].write) ^ model_write;
      unlike_reads |= load_from<Two>(&cells[lane].reads) ^ model_reads;
    });
    const auto unlike_stamp = std::bit_cast<Stamp>(unlike | unlike_reads[0] | unlike_reads[1]);
    if (unchanged[0] != 0 || unlike_stamp.time != 0 || unlike_stamp.kind != 0) return false;
    Stamp own = own_;
    if (stored.is_in_flight) own.time = Stamp::in_flight;
    // Other readers stay, since another block may still race with them.
    const auto kept = [](Stamp reader) { return reader.kind == Stamp::asynchronous ? 0 : ~std::uint64_t{0}; };
    const Two kept_reads{kept(model.reads[0]), kept(model.reads[1])};
    const std::uint64_t first = own.bits();
    offsets.for_each_step(all_lanes, [&](unsigned lane, std::uint32_t) {
      ShadowCell& cell = cells[lane];
      store_at(&cell.reads, load_from<Two>(&cell.reads) & kept_reads);
      store_at(&cell.write, std::bit_cast<Stamp>(first).of_lane(lane).bits());
    });
    return true;
  }

  template <std::size_t Bytes>
  Mask write_lanes(const Stored& stored) {
    if (stored.has_differences || access_.use == Use::update) return reach_.lanes;
    // With smaller cells, the loop below is as quick.
    if (Bytes == Stored::most_bytes && write_tile(stored)) return 0;
    const Distances distances = distances_;
    Stamp first = own_;
    if (stored.is_in_flight) first.time = Stamp::in_flight;
    const Shadow::Finder finder(area_.shadow, Bytes);
    const std::byte* const data = area_.data;
    const std::byte* const difference = area_.difference.may_be_set() ? area_.difference.data() : nullptr;
    static constexpr std::array<std::byte, Bytes> none{};
    Mask lanes = reach_.lanes;
    for (; lanes != 0; lanes &= lanes - 1) {
      const unsigned lane = first_of(lanes);
      const std::uint64_t offset = reach_.offsets[lane];
      ShadowCell* const cell = finder.only_cell_at(offset);
      const Stamp own = first.of_lane(lane);
      if (cell == nullptr || !distances.precedes(cell->write, own.thread)) break;
      const auto is_past = [&](Stamp reader) {
        return distances.precedes(reader, own.thread) || has_ended(reader);
      };
      const bool was_read = (cell->reads[0].time | cell->reads[1].time) != 0;
      if (was_read && !(is_past(cell->reads[0]) && is_past(cell->reads[1]))) break;
      if (!differ(data + offset, &stored.values[lane * Bytes], Bytes) &&
          (difference == nullptr || !differ(difference + offset, none.data(), Bytes))) {
        if (!stored.is_in_flight && !own.is_strong()) distances.add_to_reads(*cell, own.as(Stamp::agreed));
        continue;
      }
      cell->write = own;
      if (!was_read) continue;
      for (Stamp& reader : cell->reads) {
        if (reader.kind == Stamp::asynchronous) reader = {};
      }
    }
    return lanes;
  }

  const Access& access_;
  const Reach& reach_;
  Area& area_;
  Distances distances_;
  Stamp own_;
  AsyncComparison& with_work_;
};

}  // namespace conformance::ptx
