// From the addresses of a warp's lanes to places in areas. Every access is held to its exact bounds and
// alignment here.
#pragma once

#include "ptx/machine/state.hpp"

namespace conformance::ptx {

using Addresses = std::array<std::uint64_t, warp_size>;

enum class Use : std::uint8_t { read, write, update };

/// Of an access that runs beside its thread. Its `Reach` has pieces of the work in the place of lanes.
struct Asynchrony {
  Completion completion;
  /// That has started it.
  unsigned lane;
  /// Whether it sees ordinary stores only after fence.proxy.async.
  bool needs_proxy_fence = true;
  /// That tells of its completion, if any does.
  const Mbarrier* barrier = nullptr;
  /// So many warps make this same read, from the one of the access on.
  unsigned warps = 1;
};

struct Access {
  const Instruction& instruction;
  Warp& warp;
  Space space;
  /// A power of two.
  unsigned bytes;
  Use use;
  const Asynchrony* asynchrony = nullptr;

  /// The addresses are a register's values and an offset.
  template <class Visit>
  [[gnu::always_inline]] void for_each_area(Slot base, std::uint64_t offset, Mask lanes, Visit visit) const {
    Reach reach;
    if (locate_as_before(base, offset, lanes, reach)) [[likely]]
      return visit(reach);
    locate_anew(base, offset, lanes, visit);
  }
  /// For one lane, at a generic address.
  std::pair<Area*, std::uint64_t> locate_one(std::uint64_t address, unsigned lane) const;
  /// For all the bytes of a bulk copy, which are aligned as this access is. `what` names the copy.
  std::pair<Area*, std::uint64_t> locate_stretch(std::uint64_t address, std::uint64_t count, unsigned lane,
                                                 std::string_view what) const;

  /// Each instruction has two, since a copy both reads and writes.
  std::size_t number() const { return 2 * std::size_t{instruction.number} + (use == Use::read ? 0 : 1); }

 private:
  template <class Visit>
  [[gnu::noinline]] void locate_anew(Slot base, std::uint64_t offset, Mask lanes, Visit visit) const {
    alignas(32) Addresses addresses;
    read_addresses(base, offset, lanes, addresses);
    for (Reach reach; lanes != 0; lanes &= ~reach.lanes) {
      locate(addresses, lanes, reach);
      visit(reach);
    }
  }
  /// As generic ones.
  void read_addresses(Slot base, std::uint64_t offset, Mask lanes, Addresses& addresses) const;
  /// The area of the first of `lanes`, and all of them that lie in it.
  void locate(const Addresses& addresses, Mask lanes, Reach& reach) const;
  /// Succeeds if all lanes lie in the area that this instruction has reached last.
  bool locate_as_before(Slot base, std::uint64_t offset, Mask lanes, Reach& reach) const;
  /// The same for a whole warp whose lanes lie each just after the one before, so that one test bounds all.
  template <class Address>
  bool locate_dense(const KnownArea& known, Slot base, std::uint64_t distance, Reach& reach) const;
  void check_address_is_defined(Slot base, Mask lanes) const;
};

/// Also names the block, if that is not the warp's own.
std::string describe(const Area& area, std::uint64_t offset, const Warp& warp);

[[gnu::always_inline]] inline Pattern pattern_of(const std::array<Words, eights>& steps, unsigned bytes) {
  const auto first = [](Words words) {
    return __builtin_shufflevector(words, words, 0, 0, 0, 0, 0, 0, 0, 0);
  };
  Words unlike{};
  Words gaps{};
  Words jumps{};
#pragma GCC unroll 4
  for (unsigned i = 0; i < eights; ++i) {
    const Words within = steps[i] - first(steps[i]);
    unlike |= within;
    gaps |= within ^ first_eight * bytes;
    jumps |= (steps[i] - steps[0]) ^ (8 * i * bytes);
  }
  if (is_zero(gaps)) return is_zero(jumps) ? Pattern::dense : Pattern::dense_in_eights;
  return is_zero(unlike) ? Pattern::alike_in_eights : Pattern::scattered;
}

template <class Address>
[[gnu::always_inline]] inline bool Access::locate_dense(const KnownArea& known, Slot base,
                                                        std::uint64_t distance, Reach& reach) const {
  using Vector [[gnu::vector_size(sizeof(Words))]] = Address;
  constexpr unsigned width = sizeof(Vector) / sizeof(Address);
  const unsigned size = bytes;
  const Address* const row = warp.frame.in<Address>(base);
  Vector unlike{};
#pragma GCC unroll 8
  for (unsigned lane = 0; lane < warp_size; lane += width)
    unlike |=
        (load_from<Vector>(row + lane) - row[0]) ^ load_from<Vector>(&lane_numbers<Address>[lane]) * size;
  const Address first = row[0] + static_cast<Address>(distance);
  if (!is_zero(std::bit_cast<Words>(unlike)) || first > known.last_step ||
      known.last_step - first < (warp_size - 1) * size || (first & (size - 1)) != 0)
    return false;
#pragma GCC unroll 4
  for (std::size_t lane = 0; lane < warp_size; lane += 8)
    store_at(&reach.offsets.steps[lane],
             load_from(&lane_numbers<std::uint32_t>[lane]) * size + static_cast<std::uint32_t>(first));
  reach.area = known.area;
  reach.lanes = all_lanes;
  reach.pattern = Pattern::dense;
  reach.offsets.start = known.start;
  return true;
}

[[gnu::always_inline]] inline bool Access::locate_as_before(Slot base, std::uint64_t offset, Mask lanes,
                                                            Reach& reach) const {
  // A copy stays a constant, whatever is stored below.
  const unsigned size = bytes;
  KnownArea& known = warp.block.known_areas[number()];
  if (known.bytes != size) return false;
  const std::uint64_t distance = offset - known.address;
  if (known.was_dense && lanes == all_lanes && !warp.has_twin &&
      (base.width == Slot::Width::wide ? locate_dense<std::uint64_t>(known, base, distance, reach)
                                       : locate_dense<std::uint32_t>(known, base, distance, reach)))
    return true;
  std::array<Words, eights> steps;
  Words outside{};
  if (base.width == Slot::Width::narrow) {
    if (known.is_wide) return false;
    const std::uint32_t* const row = warp.frame.in(base);
#pragma GCC unroll 4
    for (std::size_t i = 0; i < eights; ++i)
      steps[i] = load_from(row + 8 * i) + static_cast<std::uint32_t>(distance);
  } else {
    using Longs [[gnu::vector_size(32)]] = std::uint64_t;
    using Reals [[gnu::vector_size(32)]] = float;
    const auto* const row = warp.frame.in<std::uint64_t>(base);
#pragma GCC unroll 4
    for (std::size_t i = 0; i < eights; ++i) {
      const auto one = std::bit_cast<Reals>(load_from<Longs>(row + 8 * i) + distance);
      const auto other = std::bit_cast<Reals>(load_from<Longs>(row + 8 * i + 4) + distance);
      // In two steps, since the host is slow to move single words between a vector's halves.
      const auto in_order = [](Reals words) {
        const auto pairs = std::bit_cast<Longs>(words);
        return std::bit_cast<Words>(__builtin_shufflevector(pairs, pairs, 0, 2, 1, 3));
      };
      steps[i] = in_order(__builtin_shufflevector(one, other, 0, 2, 8, 10, 4, 6, 12, 14));
      const Words high = in_order(__builtin_shufflevector(one, other, 1, 3, 9, 11, 5, 7, 13, 15));
      outside |= lanes == all_lanes ? high : high & chosen_of(lanes, i);
    }
    if (!known.is_wide) outside = Words{};
  }
  if (lanes != all_lanes) {
#pragma GCC unroll 4
    for (std::size_t i = 0; i < eights; ++i) steps[i] &= chosen_of(lanes, i);
  }
  const Words last = Words{} + known.last_step;
  outside |= larger(larger(larger(steps[0], steps[1]), larger(steps[2], steps[3])), last) ^ last;
  if (!is_zero(outside | ((steps[0] | steps[1] | steps[2] | steps[3]) & (size - 1)))) return false;
#pragma GCC unroll 4
  for (std::size_t i = 0; i < eights; ++i) store_at(&reach.offsets.steps[8 * i], steps[i]);
  if (warp.has_twin) check_address_is_defined(base, lanes);
  reach.area = known.area;
  reach.lanes = lanes;
  reach.pattern = lanes == all_lanes ? pattern_of(steps, size) : Pattern::scattered;
  known.was_dense = reach.is_dense();
  reach.offsets.start = known.start;
  return true;
}

}  // namespace conformance::ptx
