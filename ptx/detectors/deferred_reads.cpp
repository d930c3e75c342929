#include "ptx/detectors/deferred_reads.hpp"

namespace conformance::ptx {

DeferredReads::DeferredReads(const Area& area)
    : skew_(area.address % Stored::most_bytes),
      shift_(static_cast<unsigned>(
          std::bit_width(std::max<std::uint64_t>((area.bytes + skew_ - 1) / 32, Stored::most_bytes - 1)))) {}

std::uint32_t DeferredReads::zones_of(const Reach& reach) const {
  if (std::has_single_bit(reach.lanes) || reach.offsets.lie_within(reach.lanes, 1U << shift_, skew_))
    return 1U << zone_of(reach.offsets[first_of(reach.lanes)]);
  const auto start = static_cast<std::uint32_t>(reach.offsets.start) + skew_;
  Words zones{};
  for (std::size_t i = 0; i < eights; ++i)
    zones |= (Words{} + 1) << ((reach.offsets.eight(i) + start) >> shift_) & chosen_of(reach.lanes, i);
  return union_of(zones);
}

Reach DeferredReads::reach_of(const Read& read, Area& area) const {
  if (read.pattern == Pattern::scattered)
    return {&area, read.lanes, read.pattern, scattered_[read.offsets[0]]};
  Reach reach{&area, read.lanes, read.pattern, {}};
  const unsigned step = read.pattern == Pattern::alike_in_eights ? 0 : read.bytes;
  for (std::size_t i = 0; i < eights; ++i)
    store_at(&reach.offsets.steps[8 * i], first_eight * step + read.offsets[i]);
  return reach;
}

void DeferredReads::drop_reads() {
  count_ = read_ = counted_ = 0;
  scattered_.clear();
}

void DeferredReads::follow_barriers(const Ordering& ordering) {
  if (last_barrier_ == ordering.last_full_barrier()) return;
  last_barrier_ = ordering.last_full_barrier();
  written_ = 0;
  drop_reads();
}

void DeferredReads::begin_block() {
  if (in_flight_ != 0) copies_in_flight_ = {};
  in_flight_ = written_asynchronously_ = 0;
}

bool DeferredReads::defer(const Access& access, const Reach& reach, Ordering& ordering,
                          Completions& completions) {
  constexpr std::size_t most_reads = 1 << 16;
  follow_barriers(ordering);
  if (access.asynchrony != nullptr || access.instruction.strength.kind != Stamp::plain ||
      count_ == most_reads || (unsettled() != 0 && (zones_of(reach) & unsettled()) != 0)) {
    if (count_ != 0) enter_if_near(zones_of(reach), *reach.area, access.warp.block, ordering, completions);
    return false;
  }
  if (count_ == room_) reads_.resize(room_ = std::max(2 * room_, 16U));
  add(access, reach, ordering);
  if (reach.pattern != Pattern::scattered) return true;
  reads_[count_ - 1].offsets[0] = static_cast<std::uint32_t>(scattered_.size());
  scattered_.push_back(reach.offsets);
  return true;
}

void DeferredReads::enter_if_near(std::uint32_t zones, Area& area, Block& block, Ordering& ordering,
                                  Completions& completions) {
  for (; counted_ < count_; ++counted_) read_ |= zones_of(reach_of(reads_[counted_], area));
  if ((zones & read_) == 0) return;
  for (const Read& read : std::span(reads_).first(count_)) {
    const Access access{block.launch.kernel.code[read.instruction], block.warps[read.warp], Space::shared,
                        read.bytes, Use::read};
    enter_read(access, reach_of(read, area), ordering, completions, read.time);
  }
  drop_reads();
}

void DeferredReads::note_write(const Access& access, const Reach& reach, bool is_in_flight,
                               Ordering& ordering, Completions& completions) {
  follow_barriers(ordering);
  const std::uint32_t zones = zones_of(reach);
  enter_if_near(zones, *reach.area, access.warp.block, ordering, completions);
  written_ |= zones;
  written_asynchronously_ |= access.asynchrony != nullptr ? zones : 0;
  if (!is_in_flight) return;
  in_flight_ |= zones;
  if (std::has_single_bit(zones)) {
    copies_in_flight_[first_of(zones)] += static_cast<unsigned>(std::popcount(reach.lanes));
  } else {
    for_each_lane(reach.lanes, [&](unsigned lane) { ++copies_in_flight_[zone_of(reach.offsets[lane])]; });
  }
}

void DeferredReads::note_landing(const Reach& reach, Mask lanes, const Ordering& ordering) {
  follow_barriers(ordering);
  const std::uint32_t zones = zones_of(reach);
  written_ |= zones;
  if (std::has_single_bit(zones)) {
    copies_in_flight_[first_of(zones)] -= static_cast<unsigned>(std::popcount(lanes));
  } else {
    for_each_lane(lanes, [&](unsigned lane) { --copies_in_flight_[zone_of(reach.offsets[lane])]; });
  }
  for_each_lane(zones,
                [&](unsigned zone) { in_flight_ &= copies_in_flight_[zone] == 0 ? ~(1U << zone) : ~0U; });
}

}  // namespace conformance::ptx
