#include "ptx/detectors/deferred_reads.hpp"

namespace conformance::ptx {

DeferredReads::DeferredReads(const Area& area)
    : skew_(area.address % Stored::most_bytes),
      shift_(static_cast<unsigned>(
          std::bit_width(std::max<std::uint64_t>((area.bytes + skew_ - 1) / 32, Stored::most_bytes - 1)))) {}

void DeferredReads::begin_block() {
  if (in_flight_ != 0) copies_in_flight_ = {};
  in_flight_ = written_asynchronously_ = 0;
}

bool DeferredReads::may_defer(const Access& access, const Reach& reach, Ordering& ordering,
                              Completions& completions) {
  constexpr std::size_t most_reads = 1 << 15;
  const std::uint32_t zones = zones_of(reach);
  if ((zones & (written_ | in_flight_ | written_asynchronously_)) == 0 && access.asynchrony == nullptr &&
      access.instruction.strength.kind == Stamp::plain && reads_.size() < most_reads)
    return true;
  enter_if_near(zones, *reach.area, ordering, completions);
  return false;
}

void DeferredReads::enter_if_near(std::uint32_t zones, Area& area, Ordering& ordering,
                                  Completions& completions) {
  for (; counted_reads_ < reads_.size(); ++counted_reads_)
    read_ |= zones_of(reads_[counted_reads_].offsets.data(), 0, reads_[counted_reads_].lanes);
  if ((zones & read_) == 0) return;
  for (const Read& read : reads_) {
    enter_read({*read.instruction, *read.warp, Space::shared, read.bytes, Use::read},
               {&area, read.lanes, Pattern::scattered, {0, read.offsets}}, ordering, completions, read.time);
  }
  reads_.clear();
  read_ = counted_reads_ = 0;
}

void DeferredReads::note_write(const Access& access, const Reach& reach, bool is_in_flight,
                               Ordering& ordering, Completions& completions) {
  follow_barriers(ordering);
  const std::uint32_t zones = zones_of(reach);
  enter_if_near(zones, *reach.area, ordering, completions);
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
