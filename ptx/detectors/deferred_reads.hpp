// Most reads of shared memory can race with nothing: since the block's last barrier nobody has written near
// them, and nobody will until its next. So they are only listed. The list enters the shadow if a write comes
// near after all, and the barrier drops it.
#pragma once

#include "ptx/detectors/comparison.hpp"

namespace conformance::ptx {

/// For one shared array of a block that is alone in its cluster. It is cut into 32 zones, each one bit.
class DeferredReads {
 public:
  explicit DeferredReads(const Area& area);

  void begin_block();
  /// Returns whether the read needs no comparison.
  bool defer(const Access& access, const Reach& reach, Ordering& ordering, Completions& completions);
  /// The same for the usual case alone: a read with a pattern, which no asynchronous one has, and no write
  /// since the barrier.
  bool defer_at_once(const Access& access, const Reach& reach, const Ordering& ordering) {
    if (last_barrier_ != ordering.last_full_barrier() || unsettled() != 0 ||
        reach.pattern == Pattern::scattered || access.instruction.strength.kind != Stamp::plain ||
        count_ == room_)
      return false;
    add(access, reach, ordering);
    return true;
  }
  /// Before its comparison.
  void note_write(const Access& access, const Reach& reach, bool is_in_flight, Ordering& ordering,
                  Completions& completions);
  /// For lanes of a write that was in flight.
  void note_landing(const Reach& reach, Mask lanes, const Ordering& ordering);

 private:
  /// It is small, since a longer list would push the registers out of the host's cache.
  struct Read {
    /// Of every eighth lane. With no pattern, the first is a place in `scattered_`.
    std::array<std::uint32_t, eights> offsets;
    std::uint32_t instruction, time;
    Mask lanes;
    std::uint8_t warp, bytes;
    Pattern pattern;
  };

  void add(const Access& access, const Reach& reach, const Ordering& ordering) {
    const auto offset_of = [&](unsigned lane) { return static_cast<std::uint32_t>(reach.offsets[lane]); };
    reads_[count_++] = {{offset_of(0), offset_of(8), offset_of(16), offset_of(24)},
                        access.instruction.number,
                        ordering.now(),
                        reach.lanes,
                        static_cast<std::uint8_t>(access.warp.index),
                        static_cast<std::uint8_t>(access.bytes),
                        reach.pattern};
  }
  Reach reach_of(const Read& read, Area& area) const;
  unsigned zone_of(std::uint64_t offset) const { return static_cast<unsigned>((offset + skew_) >> shift_); }
  std::uint32_t zones_of(const Reach& reach) const;
  std::uint32_t unsettled() const { return written_ | in_flight_ | written_asynchronously_; }
  void follow_barriers(const Ordering& ordering);
  void drop_reads();
  void enter_if_near(std::uint32_t zones, Area& area, Block& block, Ordering& ordering,
                     Completions& completions);

  /// No access straddles two zones.
  unsigned skew_, shift_;
  std::uint32_t last_barrier_ = 0;
  /// Since that barrier.
  std::uint32_t written_ = 0;
  /// No barrier settles these.
  std::uint32_t in_flight_ = 0, written_asynchronously_ = 0;
  /// So many of `reads_` are in use.
  std::uint32_t count_ = 0, room_ = 0;
  /// The zones of so many of them. The others' are found only when they are needed.
  std::uint32_t read_ = 0, counted_ = 0;
  std::vector<Read> reads_;
  std::vector<Offsets> scattered_;
  std::array<std::uint32_t, 32> copies_in_flight_{};
};

}  // namespace conformance::ptx
