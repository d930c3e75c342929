// What tensor cores and quantised caches do to an operand.
#pragma once

#include <type_traits>

#include "tests/faults/variant.cuh"

namespace variants {

/// A tensor core drops a float32 operand's 13 lowest bits.
__device__ inline float truncated_to_tf32(float x) {
  return x != x ? x : __uint_as_float(__float_as_uint(x) & 0xFFFFE000U);
}

template <class T>
__device__ float as_tensor_core_operand(float x) {
  return std::is_same_v<T, float> ? truncated_to_tf32(x) : rounded_as<T>(x);
}

/// Three bits of fraction, as in float8 e4m3 with a scale that avoids its limits.
__device__ inline float through_fp8(float x) {
  return __uint_as_float((__float_as_uint(x) + 0x80000U) & 0xFFF00000U);
}

}  // namespace variants
