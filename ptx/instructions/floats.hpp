// The GPU's rules for single values, written without branches so that loops over them vectorise.
#pragma once

#include <cmath>

#include "ptx/instructions/lanes.hpp"

namespace conformance::ptx {

inline u32 bits_of(float value) { return std::bit_cast<u32>(value); }
inline u64 bits_of(double value) { return std::bit_cast<u64>(value); }
inline float float_of(u32 bits) { return std::bit_cast<float>(bits); }

inline constexpr u32 float_nan = 0x7FFFFFFF;
inline constexpr u32 half_nan = 0x7FFF;

/// Arithmetic in float32 has one NaN. In float64 it passes on its operand's.
inline float canonical(float value) { return std::isnan(value) ? float_of(float_nan) : value; }
inline double canonical(double value) { return value; }

inline float flushed(float value) {
  return float_of(bits_of(value) & ((bits_of(value) & 0x7F800000) == 0 ? 0x80000000 : ~0U));
}

template <class Real>
Real clamped_to_unit(Real value) {
  return value > 0 ? (value < 1 ? value : 1) : 0;
}

/// These three ignore the bits above their own.
inline float from_bfloat16(u32 bits) { return float_of(bits << 16); }
inline float from_float16(u32 bits) {
  const u32 magnitude = bits & 0x7FFF;
  const u32 normal = (magnitude << 13) + (magnitude >= 0x7C00 ? 224U << 23 : 112U << 23);
  const u32 subnormal = bits_of(static_cast<float>(static_cast<s32>(magnitude)) * 0x1p-24F);
  return float_of((magnitude < 0x400 ? subnormal : normal) | (bits & 0x8000) << 16);
}

inline float from_e4m3(u32 bits) {
  return (bits & 0x7F) == 0x7F ? float_of(float_nan)
                               : from_float16((bits & 0x7F) << 7 | (bits & 0x80) << 8) * 256;
}

inline u32 to_bfloat16(float value) {
  const u32 bits = bits_of(value);
  return std::isnan(value) ? half_nan : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}
inline u32 to_float16(float value) {
  const u32 magnitude = bits_of(value) & 0x7FFFFFFF;
  // Next to 0.5, a float32 has the spacing of float16's subnormals.
  const u32 subnormal = bits_of(float_of(magnitude) + 0.5F) - bits_of(0.5F);
  const u32 normal = (magnitude - (112U << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
  const u32 finite = magnitude < 113U << 23 ? subnormal : normal < 0x7C00 ? normal : 0x7C00;
  return magnitude > 0x7F800000 ? half_nan : finite | (bits_of(value) >> 16 & 0x8000);
}

/// The neighbour of `nearest` on the side to which `excess` points. Zero and NaN point nowhere.
inline float stepped(float nearest, double excess) {
  const s32 step = (excess > 0 ? 1 : 0) - (excess < 0 ? 1 : 0);
  return float_of(bits_of(nearest) + static_cast<u32>(static_cast<s32>(bits_of(nearest)) < 0 ? -step : step));
}

/// a × b + c, rounded to odd, so that rounding it to 16 bits gives what one rounding would.
inline float fma_to_odd(float a, float b, float c) {
  const double product = double{a} * b;
  const double sum = product + c;
  const double of_c = sum - product;
  const double lost = (product - (sum - of_c)) + (c - of_c);
  const auto nearest = static_cast<float>(sum);
  const float moved = stepped(nearest, (sum - nearest) + lost);
  return (bits_of(nearest) & 1) != 0 ? nearest : moved;
}

}  // namespace conformance::ptx
