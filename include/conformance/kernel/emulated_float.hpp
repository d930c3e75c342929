// CUDA's 16-bit float types and arithmetic intrinsics for the emulator. Build with -ffp-contract=off.
#pragma once

// These two, unlike <cmath>, give the float forms of abs, exp and the like their global names, as CUDA does.
// Without them abs(x) would be that of an integer.
#include <math.h>
#include <stdlib.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

// Macros, since glibc declares these names for functions that it does not export.
#define __expf(x) emulated_fast_exp(x)
#define __logf(x) emulated_fast_log(x)

namespace conformance::inline emulator_build::intrinsics {

// As in CUDA, making one from a number converts that number.
struct __half {
  __half() = default;
  template <class Number>
    requires std::is_arithmetic_v<Number>
  __half(Number x);
  std::uint16_t bits;
};
struct __nv_bfloat16 {
  __nv_bfloat16() = default;
  template <class Number>
    requires std::is_arithmetic_v<Number>
  __nv_bfloat16(Number x);
  std::uint16_t bits;
};

inline std::uint32_t __float_as_uint(float x) { return std::bit_cast<std::uint32_t>(x); }
inline std::int32_t __float_as_int(float x) { return std::bit_cast<std::int32_t>(x); }
inline float __uint_as_float(std::uint32_t bits) { return std::bit_cast<float>(bits); }
inline float __int_as_float(std::int32_t bits) { return std::bit_cast<float>(bits); }
inline __half __ushort_as_half(std::uint16_t bits) { return std::bit_cast<__half>(bits); }
inline __nv_bfloat16 __ushort_as_bfloat16(std::uint16_t bits) { return std::bit_cast<__nv_bfloat16>(bits); }
inline std::uint16_t __half_as_ushort(__half x) { return x.bits; }
inline std::uint16_t __bfloat16_as_ushort(__nv_bfloat16 x) { return x.bits; }

inline float __bfloat162float(__nv_bfloat16 x) { return __uint_as_float(std::uint32_t{x.bits} << 16); }

inline __nv_bfloat16 __float2bfloat16_rn(float x) {
  if (std::isnan(x)) return __ushort_as_bfloat16(0x7FFF);
  const std::uint32_t bits = __float_as_uint(x);
  return __ushort_as_bfloat16(static_cast<std::uint16_t>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16));
}

inline float __half2float(__half x) {
  const std::uint32_t sign = (x.bits & 0x8000U) << 16;
  const std::uint32_t magnitude = x.bits & 0x7FFFU;
  if (magnitude < 0x0400) {
    return __uint_as_float(sign | __float_as_uint(static_cast<float>(magnitude) * 0x1p-24F));
  }
  const std::uint32_t rebias = magnitude >= 0x7C00 ? 224 : 112;
  return __uint_as_float(sign | ((magnitude << 13) + (rebias << 23)));
}

inline __half __float2half_rn(float x) {
  if (std::isnan(x)) return __ushort_as_half(0x7FFF);
  const float size = std::fabs(x);
  const std::uint32_t bits = __float_as_uint(size);
  std::uint32_t magnitude = 0x7C00;
  if (size < 0x1p-14F) {
    // Floats in [0.5, 1) are spaced like float16 subnormals, so the addition does the rounding.
    magnitude = __float_as_uint(size + 0.5F) - __float_as_uint(0.5F);
  } else if (size < 65520.0F) {
    magnitude = (bits - (112U << 23) + 0xFFF + ((bits >> 13) & 1)) >> 13;
  }
  return __ushort_as_half(static_cast<std::uint16_t>(((__float_as_uint(x) >> 16) & 0x8000U) | magnitude));
}

inline __half __float2half(float x) { return __float2half_rn(x); }
inline __nv_bfloat16 __float2bfloat16(float x) { return __float2bfloat16_rn(x); }

inline float __double2float_rn(double x) { return static_cast<float>(x); }
/// Towards zero, and odd if inexact, so that rounding it again is the same as rounding `x` once.
inline float emulated_round_to_odd(double x) {
  const auto nearest = static_cast<float>(x);
  if (nearest == x || std::isnan(x)) return nearest;
  return __uint_as_float((__float_as_uint(nearest) - (std::fabs(nearest) > std::fabs(x) ? 1 : 0)) | 1);
}
inline __half __double2half(double x) { return __float2half_rn(emulated_round_to_odd(x)); }
inline __nv_bfloat16 __double2bfloat16(double x) { return __float2bfloat16_rn(emulated_round_to_odd(x)); }

template <class Number>
  requires std::is_arithmetic_v<Number>
__half::__half(Number x) : bits(__double2half(static_cast<double>(x)).bits) {}
template <class Number>
  requires std::is_arithmetic_v<Number>
__nv_bfloat16::__nv_bfloat16(Number x) : bits(__double2bfloat16(static_cast<double>(x)).bits) {}

inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fmaf_rn(float a, float b, float c) { return std::fma(a, b, c); }
inline float __frcp_rn(float x) { return 1.0F / x; }
/// As on a GPU, a divisor above 2^126 has a reciprocal of zero.
inline float __fdividef(float a, float b) {
  return a * (std::fabs(b) > 0x1p126F ? std::copysign(0.0F, b) : 1.0F / b);
}
inline float emulated_fast_exp(float x) { return std::exp2(x * 1.44269504F); }
inline float emulated_fast_log(float x) { return std::log2(x) * 0.693147181F; }
inline float rsqrtf(float x) { return static_cast<float>(1.0 / std::sqrt(static_cast<double>(x))); }

inline std::uint64_t __umul64hi(std::uint64_t a, std::uint64_t b) {
  return static_cast<std::uint64_t>(__uint128_t{a} * b >> 64);
}
inline int __popc(std::uint32_t x) { return std::popcount(x); }
inline int __ffs(int x) { return x == 0 ? 0 : std::countr_zero(static_cast<std::uint32_t>(x)) + 1; }
inline int __ffsll(long long x) { return x == 0 ? 0 : std::countr_zero(static_cast<std::uint64_t>(x)) + 1; }
inline int __clz(int x) { return std::countl_zero(static_cast<std::uint32_t>(x)); }

using std::isfinite;
using std::isinf;
using std::isnan;

}  // namespace conformance::inline emulator_build::intrinsics
