// Which lane holds which element of a matrix. Each is cut into tiles of 8 lines, and a line of a tile is
// spread over 4 lanes. That is PTX's layout for mma. For wmma, where PTX leaves it open, it is used too.
#pragma once

#include "ptx/instructions/decoder.hpp"

namespace conformance::ptx {

struct Shape {
  std::uint8_t m, n, k;
  std::uint8_t unused = 0;
};
/// Of a modifier such as m16n8k16.
Shape read_shape(Decoder& decoder);

struct Fragment {
  enum Role : std::uint8_t { a, b, accumulator };
  /// A line is a row, or in B a column.
  struct Spot {
    unsigned line, along;
  };

  Role role;
  Shape shape;
  Type element;

  unsigned per_register() const { return std::max(32U / element.bits, 1U); }
  /// The neighbours along a line that one lane holds.
  unsigned run() const { return role == accumulator ? 2 : per_register(); }
  unsigned lines() const { return role == b ? shape.n : shape.m; }
  unsigned length() const { return role == accumulator ? shape.n : shape.k; }
  /// wmma may ask for more, which repeat these.
  unsigned registers() const { return lines() * length() / warp_size / per_register(); }

  /// Of lane 0's element with this number.
  Spot spot_of(unsigned number) const {
    const unsigned tile = number / run();
    const unsigned across = lines() / 8;
    const unsigned lengthwise = length() / (4 * run());
    const Spot corner =
        role == b ? Spot{tile / lengthwise, tile % lengthwise} : Spot{tile % across, tile / across};
    return {8 * corner.line, 4 * run() * corner.along + number % run()};
  }
  /// From lane 0's.
  Spot offset_of(unsigned lane) const { return {lane / 4, lane % 4 * run()}; }
};

}  // namespace conformance::ptx
