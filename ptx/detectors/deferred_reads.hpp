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
  /// Before its comparison.
  void note_write(const Access& access, const Reach& reach, bool is_in_flight, Ordering& ordering,
                  Completions& completions);
  /// For lanes of a write that was in flight.
  void note_landing(const Reach& reach, Mask lanes, const Ordering& ordering);

 private:
  struct Read {
    /// It leaves the rest to be filled in once.
    Read() {}  // NOLINT(modernize-use-equals-default,cppcoreguidelines-pro-type-member-init)

    alignas(32) std::array<std::uint32_t, warp_size> offsets;
    const Instruction* instruction;
    Warp* warp;
    Mask lanes;
    std::uint32_t time, bytes;
  };

  unsigned zone_of(std::uint64_t offset) const { return static_cast<unsigned>((offset + skew_) >> shift_); }
  std::uint32_t zones_of(const std::uint32_t* steps, std::uint64_t start, Mask lanes) const;
  std::uint32_t zones_of(const Reach& reach) const {
    return zones_of(reach.offsets.steps.data(), reach.offsets.start, reach.lanes);
  }
  bool may_defer(const Access& access, const Reach& reach, Ordering& ordering, Completions& completions);
  void follow_barriers(const Ordering& ordering);
  void enter_if_near(std::uint32_t zones, Area& area, Ordering& ordering, Completions& completions);

  /// No access straddles two zones.
  unsigned skew_, shift_;
  std::uint32_t last_barrier_ = 0;
  /// Since that barrier.
  std::uint32_t written_ = 0;
  /// The zones of so many of the reads. The others' are found only when they are needed.
  std::uint32_t read_ = 0, counted_reads_ = 0;
  /// No barrier settles these.
  std::uint32_t in_flight_ = 0, written_asynchronously_ = 0;
  std::array<std::uint32_t, 32> copies_in_flight_{};
  std::vector<Read> reads_;
};

[[gnu::always_inline]] inline std::uint32_t DeferredReads::zones_of(const std::uint32_t* steps,
                                                                    std::uint64_t start, Mask lanes) const {
  const auto first = static_cast<std::uint32_t>(start) + skew_;
  Words zones{};
#pragma GCC unroll 4
  for (std::size_t i = 0; i < eights; ++i) {
    const Words own = (Words{} + 1) << ((load_from(steps + 8 * i) + first) >> shift_);
    zones |= lanes == all_lanes ? own : own & chosen_of(lanes, i);
  }
  return union_of(zones);
}

inline void DeferredReads::follow_barriers(const Ordering& ordering) {
  if (last_barrier_ == ordering.last_full_barrier()) return;
  last_barrier_ = ordering.last_full_barrier();
  written_ = read_ = counted_reads_ = 0;
  reads_.clear();
}

[[gnu::always_inline]] inline bool DeferredReads::defer(const Access& access, const Reach& reach,
                                                        Ordering& ordering, Completions& completions) {
  follow_barriers(ordering);
  const bool is_plainly_safe =
      (written_ | in_flight_ | written_asynchronously_) == 0 && access.asynchrony == nullptr &&
      access.instruction.strength.kind == Stamp::plain && reads_.size() != reads_.capacity();
  if (!is_plainly_safe && !may_defer(access, reach, ordering, completions)) return false;
  Read& read = reads_.emplace_back();
#pragma GCC unroll 4
  for (std::size_t i = 0; i < eights; ++i)
    store_at(&read.offsets[8 * i], reach.offsets.eight(i) + static_cast<std::uint32_t>(reach.offsets.start));
  read.instruction = &access.instruction;
  read.warp = &access.warp;
  read.lanes = reach.lanes;
  read.time = ordering.now();
  read.bytes = access.bytes;
  return true;
}

}  // namespace conformance::ptx
