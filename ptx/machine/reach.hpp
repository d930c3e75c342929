// Where the lanes of one access lie in an area.
#pragma once

#include "ptx/machine/vectors.hpp"
#include "ptx/memory/area.hpp"

namespace conformance::ptx {

/// In 32 bits each, since that halves all work on them. A lane that takes no part has `start`.
struct Offsets {
  std::uint64_t start;
  alignas(32) std::array<std::uint32_t, warp_size> steps;

  /// Leaves room for 2 GiB on either side.
  static std::uint64_t start_near(std::uint64_t offset) {
    constexpr std::uint64_t room = std::uint64_t{1} << 31;
    return offset < room ? 0 : (offset - room) & ~std::uint64_t{15};
  }
  bool can_hold(std::uint64_t offset) const { return (offset - start) >> 32 == 0; }
  void set(unsigned lane, std::uint64_t offset) { steps[lane] = static_cast<std::uint32_t>(offset - start); }
  std::uint64_t operator[](unsigned lane) const { return start + steps[lane]; }
  Words eight(std::size_t number) const { return load_from(&steps[8 * number]); }

  /// For a short `visit`, which gets each lane with its step.
  template <class Visit>
  [[gnu::always_inline]] void for_each_step(Mask lanes, Visit visit) const {
    if (lanes != all_lanes) return for_each_lane(lanes, [&](unsigned lane) { visit(lane, steps[lane]); });
#pragma GCC unroll 8
    for (unsigned lane = 0; lane < warp_size; ++lane) visit(lane, steps[lane]);
  }
  /// Whether those lanes, moved on by `skew`, lie in one aligned stretch. Its size is a power of two.
  bool lie_within(Mask lanes, std::uint32_t size, std::uint32_t skew = 0) const {
    const auto low = static_cast<std::uint32_t>(start) + skew;
    const std::uint32_t first = steps[first_of(lanes)] + low;
    Words bits{};
#pragma GCC unroll 4
    for (std::size_t i = 0; i < eights; ++i) {
      const Words own = (eight(i) + low) ^ first;
      bits |= lanes == all_lanes ? own : own & chosen_of(lanes, i);
    }
    return is_zero(bits & -size);
  }
};

/// With any but the first, every lane takes part. Dense lanes lie each just after the one before.
enum class Pattern : std::uint8_t { scattered, alike_in_eights, dense_in_eights, dense };

struct Reach {
  Area* area;
  Mask lanes;
  Pattern pattern;
  Offsets offsets;

  static Reach of_one_place(Area& area, std::uint64_t offset, Mask lanes) {
    return {&area, lanes, Pattern::scattered, {offset, {}}};
  }
  bool is_dense() const { return pattern == Pattern::dense; }

  /// Calls `visit` with the offset and the size of each stretch of neighbouring or equal places.
  template <class Visit>
  void for_each_stretch(unsigned bytes, Visit visit) const {
    if (is_dense()) return visit(offsets[0], std::uint64_t{bytes} * warp_size);
    std::uint64_t start = offsets[first_of(lanes)];
    std::uint64_t end = start;
    const bool is_in_eights = pattern != Pattern::scattered;
    const unsigned length = pattern == Pattern::dense_in_eights ? 8 * bytes : bytes;
    for_each_lane(is_in_eights ? 0x01010101 : lanes, [&](unsigned lane) {
      const std::uint64_t offset = offsets[lane];
      if (offset < start || offset > end) {
        visit(start, end - start);
        start = end = offset;
      }
      end = std::max(end, offset + length);
    });
    visit(start, end - start);
  }
};

}  // namespace conformance::ptx
