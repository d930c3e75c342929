#include "ptx/matrices/usual_product.hpp"

#include <cstring>
#ifdef __F16C__
#include <immintrin.h>
#endif

#include "ptx/instructions/floats.hpp"
#include "ptx/matrices/matrix_products.hpp"

namespace conformance::ptx {
namespace {

using Ints [[gnu::vector_size(32)]] = s32;
using Shorts [[gnu::vector_size(32)]] = std::int16_t;
using Floats [[gnu::vector_size(32)]] = float;
using FourInts [[gnu::vector_size(16)]] = s32;

/// Eight registers' worth of pairs of elements.
struct Pairs {
  std::array<Floats, 2> values;
  /// Two of 16 bits in each.
  Ints exponents;
};

template <class Vector>
Vector larger(Vector a, Vector b) {
  return a > b ? a : b;
}

Ints load(const u32* cells) {
  Ints words;
  std::memcpy(&words, cells, sizeof(words));
  return words;
}

/// Marks in `extreme` what is not moderate.
template <bool IsBfloat>
Pairs pairs_of(Ints words, Shorts& extreme) {
  constexpr std::int16_t bias = IsBfloat ? 127 : 15;
  constexpr std::int16_t of_zero = -1000;
  const Shorts magnitudes = std::bit_cast<Shorts>(words) & 0x7FFF;
  const Shorts exponents = larger(magnitudes >> (IsBfloat ? 7 : 10), Shorts{} + 1) - bias;
  extreme |=
      (magnitudes != 0) & (larger(exponents, -exponents) > std::int16_t{IsBfloat ? moderate_exponent : bias});
  const Ints of_pairs = std::bit_cast<Ints>(magnitudes == 0 ? Shorts{} + of_zero : exponents);
#ifdef __F16C__
  if constexpr (!IsBfloat) {
    const Shorts halves = std::bit_cast<Shorts>(words);
    const auto widened = [](auto eight) {
      return std::bit_cast<Floats>(_mm256_cvtph_ps(std::bit_cast<__m128i>(eight)));
    };
    return {{widened(__builtin_shufflevector(halves, halves, 0, 2, 4, 6, 8, 10, 12, 14)),
             widened(__builtin_shufflevector(halves, halves, 1, 3, 5, 7, 9, 11, 13, 15))},
            of_pairs};
  }
#endif
  const auto value_at_top = [](Ints bits) {
    if constexpr (IsBfloat) return std::bit_cast<Floats>(bits);
    const Ints magnitude = bits >> 16 & 0x7FFF;
    const Floats subnormal = __builtin_convertvector(magnitude, Floats) * 0x1p-24F;
    return std::bit_cast<Floats>(
        (magnitude < 0x400 ? std::bit_cast<Ints>(subnormal) : (magnitude << 13) + (112 << 23)) |
        (bits & INT32_MIN));
  };
  return {{value_at_top(words << 16), value_at_top(words & ~0xFFFF)}, of_pairs};
}

/// Toward zero. Each part is below 2^31, but their sum need not be.
Floats sum_of(Ints one, Ints other) {
  const Floats high =
      __builtin_convertvector((one >> 8) + (other >> 8) + (((one & 255) + (other & 255)) >> 8), Floats) * 256;
  const Floats low = __builtin_convertvector((one + other) & 255, Floats);
  const Floats nearest = high + low;
  return std::bit_cast<Floats>(std::bit_cast<Ints>(nearest) + ((low - (nearest - high)) * nearest < 0));
}

template <bool IsBfloat>
bool multiply(const Instruction& instruction, Frame frame) {
  Shorts extreme{};
  // By register and pair of rows.
  std::array<std::array<Pairs, 4>, 4> a;
  for (unsigned i = 0; i < 16; ++i)
    a[i / 4][i % 4] =
        pairs_of<IsBfloat>(load(frame.in(instruction.in[i / 4]) + std::size_t{i} % 4 * 8), extreme);
  // By pair of rows. The even columns come first, as two registers of the accumulator hold a row.
  std::array<Pairs, 8> b;
  for (unsigned i = 0; i < 8; ++i) {
    const s32* const own = frame.in<s32>(instruction.in[4 + i / 4]) + i % 4;
    b[i] = pairs_of<IsBfloat>(Ints{own[0], own[8], own[16], own[24], own[4], own[12], own[20], own[28]},
                              extreme);
  }
  std::array<std::array<FourInts, 8>, 4> results;
  for (unsigned half = 0; half < 2; ++half) {
    const FourInts* const even = frame.in<FourInts>(instruction.in[6 + 2 * half]);
    const FourInts* const odd = frame.in<FourInts>(instruction.in[7 + 2 * half]);
    for (unsigned row = 0; row < 8; ++row) {
      const Ints c = __builtin_shufflevector(even[row], odd[row], 0, 1, 2, 3, 4, 5, 6, 7);
      const Ints exponent = (c >> 23 & 0xFF) - 127;
      extreme |= std::bit_cast<Shorts>((c << 1 != 0) & (larger(exponent, -exponent) > moderate_exponent));
      const std::array<const Pairs*, 2> own{&a[half][row / 2], &a[half + 2][row / 2]};
      const unsigned first = row % 2 * 4;
      Shorts pairs = Shorts{} - 100;
#pragma GCC unroll 8
      for (unsigned k = 0; k < 8; ++k)
        pairs = larger(pairs, std::bit_cast<Shorts>(Ints{} + own[k / 4]->exponents[first + k % 4]) +
                                  std::bit_cast<Shorts>(b[k].exponents));
      const Ints largest =
          larger(exponent, larger(std::bit_cast<Ints>(pairs) >> 16, std::bit_cast<Ints>(pairs) << 16 >> 16));
      const auto scale = std::bit_cast<Floats>((127 + kept_bits - largest) << 23);
      std::array<Ints, 2> sums{__builtin_convertvector(std::bit_cast<Floats>(c) * scale, Ints), Ints{}};
#pragma GCC unroll 16
      for (unsigned k = 0; k < 16; ++k)
        sums[k % 2] += __builtin_convertvector(
            own[k / 8]->values[k % 2][first + k / 2 % 4] * b[k / 2].values[k % 2] * scale, Ints);
      const auto d = std::bit_cast<Ints>(sum_of(sums[0], sums[1]) *
                                         std::bit_cast<Floats>((127 - kept_bits + largest) << 23));
      results[std::size_t{2} * half][row] = __builtin_shufflevector(d, d, 0, 1, 2, 3);
      results[2 * half + 1][row] = __builtin_shufflevector(d, d, 4, 5, 6, 7);
    }
  }
  if (std::bit_cast<std::array<u64, 4>>(extreme) != std::array<u64, 4>{}) return false;
  for (unsigned i = 0; i < 4; ++i)
    std::memcpy(frame.out(instruction.out[i]), &results[i], sizeof(results[i]));
  return true;
}

}  // namespace

bool try_usual_product(const Instruction& instruction, Frame frame, Mask lanes) {
  if (instruction.mode != std::bit_cast<u32>(Shape{16, 8, 16}) ||
      instruction.immediate != std::bit_cast<u64>(ProductForm{}) || lanes != all_lanes ||
      instruction.type != instruction.source_type)
    return false;
  return instruction.type == types::bf16
             ? multiply<true>(instruction, frame)
             : instruction.type == types::f16 && multiply<false>(instruction, frame);
}

}  // namespace conformance::ptx
