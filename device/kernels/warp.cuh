// Reductions within a warp. Every lane must call them, and every lane gets the result.
#pragma once

#include <conformance/kernel.cuh>

namespace conformance::inline CONFORMANCE_BUILD {

inline constexpr unsigned full_warp = 0xFFFFFFFFU;

/// The sum over each aligned run of `lanes` lanes. It has no branch, so other work can overlap the shuffles.
template <int MostLanes = 32>
__device__ __forceinline__ float sum_over_lanes(float value, int lanes = MostLanes) {
  CONFORMANCE_UNROLL
  for (int step = MostLanes / 2; step > 0; step /= 2) {
    const float other = __shfl_xor_sync(full_warp, value, step);
    value = step < lanes ? __fadd_rn(value, other) : value;
  }
  return value;
}

__device__ __forceinline__ int warp_or(int value) {
#if __CUDA_ARCH__ >= 800
  return static_cast<int>(__reduce_or_sync(full_warp, static_cast<unsigned>(value)));
#else
  for (int step = 16; step > 0; step /= 2) value |= __shfl_xor_sync(full_warp, value, step);
  return value;
#endif
}

__device__ __forceinline__ int warp_max(int value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(full_warp, value);
#else
  for (int step = 16; step > 0; step /= 2) {
    const int other = __shfl_xor_sync(full_warp, value, step);
    value = other > value ? other : value;
  }
  return value;
#endif
}

/// Its own inverse. The integers are in the order of the floats.
__device__ __forceinline__ int ordered(int bits) { return bits < 0 ? bits ^ INT32_MAX : bits; }

/// Of values that are not NaN.
__device__ __forceinline__ float warp_max(float value) {
  return __int_as_float(ordered(warp_max(ordered(__float_as_int(value)))));
}

}  // namespace conformance::inline CONFORMANCE_BUILD
