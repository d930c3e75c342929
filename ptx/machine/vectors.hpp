// Eight lanes of a warp as one of the host's vectors.
#pragma once

#include <array>
#include <cstring>
#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "ptx/machine/instruction.hpp"

namespace conformance::ptx {

using Words [[gnu::vector_size(32)]] = std::uint32_t;
using FourWords [[gnu::vector_size(16)]] = std::uint32_t;
inline constexpr std::size_t eights = warp_size / 8;
inline constexpr Words first_eight{0, 1, 2, 3, 4, 5, 6, 7};

template <class T = Words>
[[gnu::always_inline]] inline T load_from(const void* place) {
  T value;
  std::memcpy(&value, place, sizeof(value));
  return value;
}
template <class T>
[[gnu::always_inline]] inline void store_at(void* place, T value) {
  std::memcpy(place, &value, sizeof(value));
}

template <class Vector>
Vector larger(Vector a, Vector b) {
  return a > b ? a : b;
}

template <class Vector>
Vector smaller(Vector a, Vector b) {
  return a < b ? a : b;
}

/// The compiler would regroup a long sum, or hoist its loads, and then have to spill them.
template <class Vector>
[[gnu::always_inline]] inline void keep_in_register([[maybe_unused]] Vector& value) {
#ifdef __AVX2__
  asm volatile("" : "+v"(value));
#endif
}

inline bool is_zero(Words words) {
#ifdef __AVX2__
  return _mm256_testz_si256(std::bit_cast<__m256i>(words), std::bit_cast<__m256i>(words)) != 0;
#else
  return std::bit_cast<std::array<std::uint64_t, 4> >(words) == std::array<std::uint64_t, 4>{};
#endif
}

/// All ones for each of those lanes that is in the mask.
inline Words chosen_of(Mask lanes, std::size_t eight) {
  return std::bit_cast<Words>((load_from(&lane_bits<std::uint32_t>[8 * eight]) & lanes) != 0);
}

inline std::uint32_t union_of(Words words) {
  FourWords half =
      __builtin_shufflevector(words, words, 0, 1, 2, 3) | __builtin_shufflevector(words, words, 4, 5, 6, 7);
  half |= __builtin_shufflevector(half, half, 2, 3, 0, 1);
  return (half | __builtin_shufflevector(half, half, 1, 0, 3, 2))[0];
}

/// `holds` gives all ones or zero for each lane of that eight.
template <class Holds>
[[gnu::always_inline]] inline Mask lanes_where(Holds holds) {
  Mask lanes = 0;
#pragma GCC unroll 4
  for (std::size_t i = 0; i < eights; ++i) {
#ifdef __AVX2__
    lanes |= static_cast<Mask>(_mm256_movemask_ps(std::bit_cast<__m256>(holds(i)))) << 8 * i;
#else
    lanes |= union_of(std::bit_cast<Words>(holds(i)) & load_from(&lane_bits<Mask>[8 * i]));
#endif
  }
  return lanes;
}

inline Words joined(FourWords low, FourWords high) {
  return __builtin_shufflevector(low, high, 0, 1, 2, 3, 4, 5, 6, 7);
}
inline FourWords low_half_of(Words words) { return __builtin_shufflevector(words, words, 0, 1, 2, 3); }
inline FourWords high_half_of(Words words) { return __builtin_shufflevector(words, words, 4, 5, 6, 7); }

/// Two matrices of 4 × 4, side by side.
[[gnu::always_inline]] inline std::array<Words, 4> transposed_fours(const std::array<Words, 4>& rows) {
  const auto low = [](Words a, Words b) { return __builtin_shufflevector(a, b, 0, 8, 1, 9, 4, 12, 5, 13); };
  const auto high = [](Words a, Words b) {
    return __builtin_shufflevector(a, b, 2, 10, 3, 11, 6, 14, 7, 15);
  };
  const std::array mixed{low(rows[0], rows[2]), high(rows[0], rows[2]), low(rows[1], rows[3]),
                         high(rows[1], rows[3])};
  return {low(mixed[0], mixed[2]), high(mixed[0], mixed[2]), low(mixed[1], mixed[3]),
          high(mixed[1], mixed[3])};
}

}  // namespace conformance::ptx
