#include "ptx/pipelines/tiles.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "ptx/instructions/floats.hpp"

namespace conformance::ptx {
namespace {

constexpr u32 piece_bytes = 16;

u32 rounded_to_tf32(u32 bits) {
  if (std::isnan(float_of(bits))) return 0x7FFFE000;
  return (bits + 0xFFF + (bits >> 13 & 1)) & ~0x1FFFU;
}

}  // namespace

Tile::Tile(const TensorMap& map, const Coordinates& corner) : map_(map), corner_(corner) {
  u64 rows = 1;
  for (unsigned axis = 0; axis <= map.last_axis; ++axis) {
    counts_[axis] = map.count(axis);
    rows *= axis > 0 ? counts_[axis] : 1;
  }
  // No block's memory holds as many, and the product must not wrap.
  rows_ = static_cast<u32>(std::min<u64>(rows, shared_address::place_mask));
  row_bytes_ = counts_[0] * map.type().bytes();
}

Pieces Tile::in_tensor(const Access& access, unsigned lane) const {
  const s64 element = map_.type().bytes();
  if (corner_[0] * element % piece_bytes != 0)
    access.warp.fail(
        Finding::Kind::misaligned,
        fmt::format("a tensor copy from element {} of a row, which is no multiple of 16 bytes", corner_[0]),
        access.instruction, lane);
  const s64 first = std::max(corner_[0], 0);
  if (std::ranges::count(std::span(map_.sizes).first(map_.last_axis + 1), 0) != 0)
    access.warp.fail(Finding::Kind::trap, "a copy by a tensor map that has a size of 0", access.instruction,
                     lane);
  // A store writes whole pieces, even past the end of a row.
  const s64 at_once = access.use == Use::read ? 1 : piece_bytes / element;
  const s64 length = (s64{map_.sizes[0]} + at_once - 1) / at_once * at_once;
  const s64 end = std::min<s64>(s64{corner_[0]} + counts_[0], length);
  Pieces pieces;
  for (u32 row = 0; row < rows_ && first < end; ++row) {
    u64 address = map_.address + static_cast<u64>(first * element);
    bool is_inside = true;
    for (u32 axis = 1, rest = row; axis <= map_.last_axis; rest /= counts_[axis++]) {
      const auto index = static_cast<u64>(corner_[axis] + s64{rest % counts_[axis]} * map_.steps[axis]);
      is_inside &= index < map_.sizes[axis];
      address += index * map_.strides[axis - 1];
    }
    if (!is_inside) continue;
    const auto bytes = static_cast<u32>((end - first) * element);
    const auto [area, offset] = !pieces.empty() && pieces.back().area->holds(address, bytes)
                                    ? std::pair{pieces.back().area, address - pieces.back().area->address}
                                    : access.locate_stretch(address, bytes, lane, "a copy by a tensor map");
    pieces.push_back(
        {area, offset, bytes, row * row_bytes_ + static_cast<u32>((first - corner_[0]) * element)});
  }
  return pieces;
}

Pieces Tile::in_shared_memory(const Access& access, unsigned lane, u64 address) const {
  const u32 pitch = map_.swizzle != 0 ? piece_bytes << map_.swizzle : row_bytes_;
  const auto [area, start] = access.locate_stretch(address, u64{rows_} * pitch, lane, "a tensor copy");
  if (map_.swizzle == 0) return {{area, start, bytes(), 0}};
  Pieces pieces;
  for (u32 row = 0; row < rows_; ++row) {
    for (u32 along = 0; along < row_bytes_; along += piece_bytes) {
      const u32 own = swizzled(static_cast<u32>(area->address + start) + row * pitch + along, map_.swizzle);
      pieces.push_back({area, own - area->address, piece_bytes, row * row_bytes_ + along});
    }
  }
  return pieces;
}

Staged Tile::padding() const {
  constexpr u16 nan_of_any_type = 0x7FF7;
  Staged staged(bytes());
  for (std::size_t place = 0; map_.fills_with_nan != 0 && place < staged.values.size(); place += 2)
    std::memcpy(&staged.values[place], &nan_of_any_type, 2);
  return staged;
}

void Tile::convert(const Pieces& pieces, Staged& staged) const {
  if (map_.type() != types::tf32) return;
  for (const Piece& piece : pieces) {
    for (u32& bits : std::span(reinterpret_cast<u32*>(&staged.values[piece.place]), piece.bytes / 4))
      bits = rounded_to_tf32(bits);
  }
}

}  // namespace conformance::ptx
