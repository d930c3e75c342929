#include "ptx/matrices/fragments.hpp"

#include <charconv>

namespace conformance::ptx {
namespace {

/// The metadata names units of a row: elements of 8 or 16 bits, halves of those of 32, or pairs of those
/// of 4.
struct Sparsity {
  explicit Sparsity(const Fragment& a)
      : unit_bits(a.element.bits >= 16 ? 16 : 8), fours(a.length() * a.element.bits / unit_bits / 2) {}

  /// How many of each four lanes have metadata.
  unsigned lanes() const { return fours / 4; }
  /// The places of the two units that a row has of this four.
  unsigned nibble(const u32* metadata, unsigned selector, unsigned row, unsigned four) const {
    const unsigned lane = unit_bits == 16 ? four / 4 : four / 8 * 2 + row / 8;
    const unsigned place = unit_bits == 16 ? row / 8 * 4 + four % 4 : four % 8;
    return metadata[row % 8 * 4 + selector * lanes() + lane] >> 4 * place & 15;
  }

  unsigned unit_bits, fours;
};

}  // namespace

Shape read_shape(Decoder& decoder) {
  const std::string_view word = decoder.prefixed("m").value_or("");
  const char* at = word.data();
  const auto size_after = [&](char letter, u32 most) {
    u32 size = 0;
    if (at != word.data() + word.size() && *at == letter)
      at = std::from_chars(at + 1, word.data() + word.size(), size).ptr;
    if (size == 0 || size % 4 != 0 || size > most) throw Lacking{};
    return size;
  };
  return {size_after('m', 64), size_after('n', 256), size_after('k', 256)};
}

template <class T>
void Fragment::unpack(const Slot* slots, Frame frame, T* matrix) const {
  const unsigned per_line = role == b ? 1 : length();
  const unsigned per_step = role == b ? lines() : 1;
  const unsigned per_lane = run() * per_step;
  with_value_of<T>(element, [&](auto value) {
    for (unsigned number = 0, count = registers() * per_register(); number < count; ++number) {
      alignas(64) std::array<T, warp_size> values;
      const auto* const cells = frame.in<BitsOf<T>>(slots[number / per_register()]);
      const unsigned shift = number % per_register() * element.bits;
      for (unsigned lane = 0; lane < warp_size; ++lane) values[lane] = value(cells[lane] >> shift);
      const Spot spot = spot_of(number);
      T* const first = &matrix[spot.line * per_line + spot.along * per_step];
      for (unsigned line = 0; line < 8; ++line) {
        for (unsigned i = 0; i < 4; ++i) first[line * per_line + i * per_lane] = values[4 * line + i];
      }
    }
  });
}

template <class T>
void Fragment::pack(const T* matrix, const Slot* slots, Frame frame, Mask lanes) const {
  const unsigned pitch = length();
  for (unsigned number = 0, count = registers(); number < count; ++number) {
    const Spot spot = spot_of(number * per_register());
    const auto at = [&](unsigned lane) {
      return &matrix[(spot.line + lane / 4) * pitch + spot.along + lane % 4 * 2];
    };
    std::array<BitsOf<T>, warp_size> cells;
    for (unsigned lane = 0; lane < warp_size; ++lane) cells[lane] = std::bit_cast<BitsOf<T>>(*at(lane));
    if constexpr (std::is_same_v<T, float>) {
      for (unsigned lane = 0; element == types::f16 && lane < warp_size; ++lane)
        cells[lane] = to_float16(at(lane)[0]) | to_float16(at(lane)[1]) << 16;
    }
    put(frame, slots[number], cells, lanes);
  }
}

template void Fragment::unpack(const Slot*, Frame, float*) const;
template void Fragment::unpack(const Slot*, Frame, s32*) const;
template void Fragment::unpack(const Slot*, Frame, double*) const;
template void Fragment::pack(const float*, const Slot*, Frame, Mask) const;
template void Fragment::pack(const s32*, const Slot*, Frame, Mask) const;
template void Fragment::pack(const double*, const Slot*, Frame, Mask) const;

void find_picks(const Fragment& a, const u32* metadata, unsigned selector, u16* picks) {
  const Sparsity sparsity(a);
  for (unsigned row = 0; row < a.lines(); ++row) {
    for (unsigned column = 0; column < a.length(); ++column) {
      const unsigned bit = column * a.element.bits;
      const unsigned unit = bit / sparsity.unit_bits;
      const unsigned place = sparsity.nibble(metadata, selector, row, unit / 2) >> unit % 2 * 2 & 3;
      *picks++ = static_cast<u16>(((unit / 2 * 4 + place) * sparsity.unit_bits + bit % sparsity.unit_bits) /
                                  a.element.bits);
    }
  }
}

bool is_valid_metadata(const Fragment& a, const u32* metadata, unsigned selector, bool is_ordered) {
  const Sparsity sparsity(a);
  if (selector >= 4 / sparsity.lanes()) return false;
  for (unsigned row = 0; row < a.lines(); ++row) {
    for (unsigned four = 0; four < sparsity.fours; ++four) {
      const unsigned nibble = sparsity.nibble(metadata, selector, row, four);
      const auto [first, second] = std::pair{nibble & 3, nibble >> 2};
      if (a.element.bits == 32 ? nibble != 0b0100 && nibble != 0b1110
                               : first == second || (is_ordered && first > second))
        return false;
    }
  }
  return true;
}

}  // namespace conformance::ptx
