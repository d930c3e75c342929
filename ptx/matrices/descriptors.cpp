#include "ptx/matrices/descriptors.hpp"

#include <fmt/core.h>

#include <algorithm>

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
  u32 place_of(u32 row, u32 piece, bool is_transposed) const {
    const u32 side_by_side = 1U << swizzle;
    const bool swaps_offsets = is_transposed && swizzle == 0;
    const u32 plain =
        start + row / 8 * (swaps_offsets ? leading : stride) + row % 8 * piece_bytes * side_by_side +
        piece / side_by_side * (swaps_offsets ? stride : leading) + piece % side_by_side * piece_bytes;
    return swizzled(plain, swizzle, first_row) & shared_address::place_mask;
  }

  u32 start, leading, stride;
  unsigned first_row, swizzle;
};

u64 offset_in(const Area& area, u32 place) { return place - (area.address & shared_address::place_mask); }
bool holds(const Area& area, u32 place) {
  return area.holds(area.address + offset_in(area, place), piece_bytes);
}

/// `first` is the array in which the matrix starts, once that is known.
Area& array_at(const Instruction& instruction, Warp& warp, u32 place, Area* first) {
  if (first != nullptr && holds(*first, place)) return *first;
  std::vector<Area>& arrays = warp.block.shared;
  const auto found = std::ranges::find_if(arrays, [&](const Area& own) { return holds(own, place); });
  if (first == nullptr && found != arrays.end()) return *found;
  warp.fail(Finding::Kind::shared_memory,
            "a matrix descriptor that reaches " +
                (first != nullptr ? describe(*first, offset_in(*first, place), warp)
                                  : fmt::format("the address {}, which is in no shared array", place)),
            instruction, 0);
}

}  // namespace

DescribedMatrix::DescribedMatrix(const Instruction& instruction, Warp& warp, u64 descriptor,
                                 const Fragment& fragment, unsigned first_line, bool is_transposed)
    : instruction_(instruction),
      fragment_(fragment),
      is_transposed_(is_transposed),
      staged_(std::size_t{fragment.lines()} * fragment.length() * fragment.element.bits / 8) {
  const Descriptor own(descriptor);
  const u32 per_piece = 8 * piece_bytes / fragment.element.bits;
  const u32 rows = is_transposed ? fragment.length() : fragment.lines();
  const u32 pieces = (is_transposed ? fragment.lines() : fragment.length()) / per_piece;
  Area* area = nullptr;
  pieces_.reserve(std::size_t{rows} * pieces);
  for (u32 row = 0; row < rows; ++row) {
    for (u32 piece = 0; piece < pieces; ++piece) {
      const u32 place = is_transposed ? own.place_of(row, first_line / per_piece + piece, true)
                                      : own.place_of(first_line + row, piece, false);
      area = &array_at(instruction, warp, place, area);
      pieces_.push_back({area, offset_in(*area, place), piece_bytes, (row * pieces + piece) * piece_bytes});
    }
  }
}

void DescribedMatrix::read(Warp& warp, Completion completion) {
  read_pieces(instruction_, warp, {completion, 0}, pieces_, staged_);
}

template <class T>
void DescribedMatrix::unpack(bool wants_twin, T* matrix) const {
  std::vector<std::byte> twin;
  if (wants_twin && has_unwritten_bytes())
    std::ranges::transform(staged_.values, staged_.differences, std::back_inserter(twin), std::bit_xor{});
  const std::byte* const bytes = twin.empty() ? staged_.values.data() : twin.data();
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
