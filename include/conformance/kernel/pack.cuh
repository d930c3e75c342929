// Part of kernel.cuh: conversions and vector accesses.
#pragma once

#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#define CONFORMANCE_UNROLL _Pragma("unroll")
#define CONFORMANCE_KEEP_LOOP _Pragma("unroll 1")
#else
#define CONFORMANCE_UNROLL
#define CONFORMANCE_KEEP_LOOP
#endif

namespace conformance::inline CONFORMANCE_BUILD {

__device__ __forceinline__ float to_float(float x) { return x; }
__device__ __forceinline__ float to_float(__half x) { return __half2float(x); }
__device__ __forceinline__ float to_float(__nv_bfloat16 x) { return __bfloat162float(x); }

/// Rounds to nearest, ties to even.
template <class T>
__device__ __forceinline__ T from_float(float x) {
  if constexpr (std::is_same_v<T, __half>) {
    return __float2half_rn(x);
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    return __float2bfloat16_rn(x);
  } else {
    return x;
  }
}

/// N neighbouring elements, moved in accesses of up to 16 bytes. N is a power of two.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T items[N];

  __device__ __forceinline__ float operator[](int i) const {
#ifdef __CUDA_ARCH__
    // One instruction, where nvcc's own conversion takes two.
    if constexpr (std::is_same_v<T, __nv_bfloat16> && N > 1) {
      const std::uint32_t pair = reinterpret_cast<const std::uint32_t*>(items)[i / 2];
      return __uint_as_float(i % 2 == 0 ? pair << 16 : pair & 0xFFFF0000U);
    }
#endif
    return to_float(items[i]);
  }
};

/// Whether every address suits the widest access. Null addresses do.
template <class... T>
bool vector_aligned(const T*... addresses) {
  return ((reinterpret_cast<std::uintptr_t>(addresses) % 16 == 0) && ...);
}

template <class T, int N>
__device__ __forceinline__ void copy_pack(T* to, const T* from) {
  constexpr int step = alignof(Pack<T, N>) / sizeof(T);
  CONFORMANCE_UNROLL
  for (int i = 0; i < N; i += step) copy_aligned<alignof(Pack<T, N>)>(to + i, from + i);
}

template <int N, class T>
__device__ __forceinline__ Pack<T, N> load_pack(const T* from) {
  Pack<T, N> pack;
  copy_pack<T, N>(pack.items, from);
  return pack;
}

template <int N, class T>
__device__ __forceinline__ void store_pack(T* to, const Pack<T, N>& pack) {
  copy_pack<T, N>(to, pack.items);
}

template <class T, int N>
__device__ __forceinline__ Pack<T, N> round_pack(const float (&values)[N]) {
  Pack<T, N> pack;
  if constexpr (sizeof(T) == 2 && N > 1) {
    CONFORMANCE_UNROLL
    for (int i = 0; i < N; i += 2) round_pair(pack.items + i, values[i], values[i + 1]);
  } else {
    CONFORMANCE_UNROLL
    for (int i = 0; i < N; ++i) pack.items[i] = from_float<T>(values[i]);
  }
  return pack;
}

}  // namespace conformance::inline CONFORMANCE_BUILD
