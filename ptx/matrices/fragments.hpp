// Which lane holds which element of a matrix. Each is cut into tiles of 8 lines, and a line of a tile is
// spread over 4 lanes. That is PTX's layout for mma. For wmma, where PTX leaves it open, it is used too.
#pragma once

#include "ptx/instructions/decoder.hpp"
#include "ptx/instructions/floats.hpp"

namespace conformance::ptx {

struct Shape {
  u32 m : 8, n : 12, k : 12;
};
/// Of a modifier such as m16n8k16. Each size is a multiple of 4, up to 512.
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

  /// The matrix is row-major, B too. T is float, s32 or double.
  template <class T>
  void unpack(const Slot* slots, Frame frame, T* matrix) const;
  /// Of an accumulator.
  template <class T>
  void pack(const T* matrix, const Slot* slots, Frame frame, Mask lanes) const;
};

/// Calls `work` with a function from the bits of an element, with anything above them, to its value.
template <class T, class Work>
void with_value_of(Type type, Work work) {
  if constexpr (std::is_same_v<T, double>) {
    work([](u64 bits) { return std::bit_cast<double>(bits); });
  } else if constexpr (std::is_same_v<T, s32>) {
    const unsigned unused = 32U - type.bits;
    if (type.is_signed())
      return work([unused](u32 bits) { return static_cast<s32>(bits << unused) >> unused; });
    work([unused](u32 bits) { return static_cast<s32>(bits << unused >> unused); });
  } else {
    if (type == types::f16) return work([](u32 bits) { return from_float16(bits); });
    if (type == types::bf16) return work([](u32 bits) { return from_bfloat16(bits); });
    if (type == types::e5m2) return work([](u32 bits) { return from_float16(bits << 8); });
    if (type == types::e4m3) return work([](u32 bits) { return from_e4m3(bits); });
    work([kept = type == types::tf32 ? ~0x1FFFU : ~0U](u32 bits) { return float_of(bits & kept); });
  }
}

/// A sparse A has two of each four neighbours in a row. For each element of `a`, which has only those, this
/// gives its column in the whole. `selector` says which lanes have the metadata.
void find_picks(const Fragment& a, const u32* metadata, unsigned selector, u16* picks);
/// Whether PTX allows such metadata.
bool is_valid_metadata(const Fragment& a, const u32* metadata, unsigned selector, bool is_ordered);

}  // namespace conformance::ptx
