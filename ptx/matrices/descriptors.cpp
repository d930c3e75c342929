#include "ptx/matrices/descriptors.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "ptx/machine/transfer.hpp"
#include "ptx/memory/tensor_map.hpp"

namespace conformance::ptx {
namespace {

constexpr u32 piece_bytes = 16;

/// A matrix is made of cores, each of 8 rows of 16 bytes. With a swizzle, the rows of several lie side by
/// side.
struct Descriptor {
  explicit Descriptor(u64 bits)
      : start(field(bits, 0)),
        leading(field(bits, 16)),
        stride(field(bits, 32)),
        first_row(bits >> 49 & 7),
        swizzle((4 - (bits >> 62)) % 4) {}

  static u32 field(u64 bits, unsigned shift) { return (bits >> shift & 0x3FFF) << 4; }

  /// Rows are lines, or if it is transposed, steps along them. A piece is counted along its row.
  template <class Numbers>
  Numbers place_of(Numbers row, Numbers piece, bool is_transposed) const {
    const bool swaps_offsets = is_transposed && swizzle == 0;
    const Numbers plain = start + row / 8 * (swaps_offsets ? leading : stride) +
                          (row % 8 * piece_bytes << swizzle) +
                          (piece >> swizzle) * (swaps_offsets ? stride : leading) +
                          (piece & ((1U << swizzle) - 1)) * piece_bytes;
    return swizzled(plain, swizzle, first_row) & shared_address::place_mask;
  }

  u32 start, leading, stride;
  unsigned first_row, swizzle;
};

u64 offset_in(const Area& area, u32 place) { return place - (area.address & shared_address::place_mask); }
bool holds(const Area& area, u32 place) {
  return area.holds(area.address + offset_in(area, place), piece_bytes);
}

Area& array_at(const Instruction& instruction, Warp& warp, u32 place) {
  std::vector<Area>& arrays = warp.block.shared;
  const auto found = std::ranges::find_if(arrays, [&](const Area& own) { return holds(own, place); });
  if (found != arrays.end()) return *found;
  warp.fail(
      Finding::Kind::shared_memory,
      fmt::format("a matrix descriptor that reaches the address {}, which is in no shared array", place),
      instruction, 0);
}

}  // namespace

DescribedMatrix::DescribedMatrix(const Instruction& instruction, Warp& warp, u64 descriptor,
                                 const Fragment& fragment, unsigned first_line, bool is_transposed)
    : instruction_(instruction), fragment_(fragment), is_transposed_(is_transposed) {
  const Descriptor own(descriptor);
  const u32 per_piece = 8 * piece_bytes / fragment.element.bits;
  const u32 rows = is_transposed ? fragment.length() : fragment.lines();
  const u32 pieces = (is_transposed ? fragment.lines() : fragment.length()) / per_piece;
  const u32 first_row = is_transposed ? 0 : first_line;
  const u32 first_piece = is_transposed ? first_line / per_piece : 0;
  Area& area = array_at(instruction, warp, own.place_of(first_row, first_piece, is_transposed));
  const u32 start = area.address & shared_address::place_mask;
  const auto last = static_cast<u32>(area.bytes - piece_bytes);
  const u32 count = rows * pieces;
  // Exact for all of the at most 512 pieces.
  const u32 inverse = (1U << 16) / pieces + 1;
  reaches_.resize((count + warp_size - 1) / warp_size, boost::container::default_init);
  for (u32 done = 0; done < count; done += warp_size) {
    const Mask lanes = all_lanes >> (warp_size - std::min(count - done, warp_size));
    Reach& reach = reaches_[done / warp_size];
    reach.area = &area;
    reach.lanes = lanes;
    reach.pattern = Pattern::scattered;
    reach.offsets.start = 0;
    Words furthest{};
    for (u32 i = 0; i < eights; ++i) {
      const Words numbers = first_eight + done + 8 * i;
      const Words row = numbers * inverse >> 16;
      const Words places = own.place_of(first_row + row, first_piece + numbers - row * pieces, is_transposed);
      const Words steps = (places - start) & chosen_of(lanes, i);
      furthest = larger(furthest, steps);
      store_at(&reach.offsets.steps[std::size_t{8} * i], steps);
    }
    if (is_zero(std::bit_cast<Words>(furthest > last))) continue;
    const u32 place =
        start + *std::ranges::find_if(reach.offsets.steps, [=](u32 step) { return step > last; });
    warp.fail(Finding::Kind::shared_memory,
              "a matrix descriptor that reaches " + describe(area, offset_in(area, place), warp), instruction,
              0);
  }
  values_.resize(std::size_t{count} * piece_bytes, boost::container::default_init);
}

void DescribedMatrix::read(Warp& warp, Completion completion, unsigned warps) {
  const Asynchrony asynchrony{.completion = completion, .lane = 0, .warps = warps};
  const Access access{instruction_, warp, Space::generic, piece_bytes, Use::read, &asynchrony};
  std::size_t place = 0;
  for (const Reach& reach : reaches_) {
    const auto stage = [&](std::byte* to, const std::byte* from) {
      reach.offsets.for_each_step(reach.lanes, [first = to + place, from](unsigned lane, u32 step) {
        std::memcpy(first + std::size_t{lane} * piece_bytes, from + step, piece_bytes);
      });
    };
    if (begin_read(access, reach).is_unwritten) {
      differences_.resize(values_.size());
      stage(differences_.data(), reach.area->difference.data());
    }
    stage(values_.data(), reach.area->data);
    place += std::size_t{warp_size} * piece_bytes;
  }
  for (unsigned i = 1; i < warps && has_unwritten_bytes(); ++i)
    warp.block.warps[warp.index + i].begin_doubt(warp.doubt);
}

template <class T>
void DescribedMatrix::unpack(bool wants_twin, T* matrix) const {
  std::vector<std::byte> twin;
  if (wants_twin && has_unwritten_bytes())
    std::ranges::transform(values_, differences_, std::back_inserter(twin), std::bit_xor{});
  const std::byte* const bytes = twin.empty() ? values_.data() : twin.data();
  const unsigned count = fragment_.lines() * fragment_.length();
  const bool is_in_order = is_transposed_ == (fragment_.role == Fragment::b);
  static thread_local std::vector<T> as_staged;
  as_staged.resize(count);
  T* const values = is_in_order ? matrix : as_staged.data();
  with_value_of<T>(fragment_.element, [&](auto value) {
    const auto convert = [&](const auto* elements) {
      for (unsigned i = 0; i < count; ++i) values[i] = value(elements[i]);
    };
    if (fragment_.element.bits == 32) return convert(reinterpret_cast<const u32*>(bytes));
    if (fragment_.element.bits == 16) return convert(reinterpret_cast<const u16*>(bytes));
    if (fragment_.element.bits == 8) return convert(reinterpret_cast<const std::uint8_t*>(bytes));
    for (unsigned i = 0; i < count; ++i) values[i] = value(static_cast<u32>(bytes[i / 8]) >> i % 8);
  });
  if (is_in_order) return;
  const unsigned rows = is_transposed_ ? fragment_.length() : fragment_.lines();
  const unsigned columns = count / rows;
  for (unsigned column = 0; column < columns; ++column) {
    for (unsigned row = 0; row < rows; ++row) matrix[column * rows + row] = values[row * columns + column];
  }
}

template void DescribedMatrix::unpack(bool, float*) const;
template void DescribedMatrix::unpack(bool, s32*) const;

}  // namespace conformance::ptx
