// Products of a warp's 16 rows, in registers, with a tile.
#pragma once

#include <cstring>

#include "device/tensor_core/tile.cuh"

namespace conformance::inline CONFORMANCE_BUILD::tensor_core {

/// 16 rows of a left factor.
template <int Columns>
struct Factor {
  Fragment parts[Columns / 16];
};

template <class T>
__device__ __forceinline__ std::uint32_t rounded_pair(float low, float high) {
  const float values[] = {low, high};
  const Pack<T, 2> pack = round_pack<T>(values);
  std::uint32_t pair = 0;
  memcpy(&pair, &pack, sizeof(pair));
  return pair;
}

template <class T>
__device__ __forceinline__ float element_of(std::uint32_t pair, int i) {
  Pack<T, 2> pack{};
  memcpy(static_cast<void*>(&pack), &pair, sizeof(pair));
  return pack[i];
}

/// 16 rows of float32 sums, spread over a warp.
template <int Columns>
struct Sums {
  float items[Columns / 2] = {};

  /// Calls `visit(item, half, column)` for this lane's items. The row is `row(half)`.
  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) {
    CONFORMANCE_UNROLL
    for (int i = 0; i < Columns / 2; ++i) visit(items[i], i / 2 % 2, column(i));
  }
  static __device__ __forceinline__ int row(int half) { return static_cast<int>(lane() / 4) + 8 * half; }
  static __device__ __forceinline__ int column(int i) {
    return i / 4 * 8 + static_cast<int>(lane() % 4) * 2 + i % 2;
  }

  template <class T>
  __device__ __forceinline__ Factor<Columns> rounded() const {
    Factor<Columns> factor{};
    CONFORMANCE_UNROLL
    for (int i = 0; i < Columns / 2; i += 2)
      factor.parts[i / 8].pairs[i / 2 % 4] = rounded_pair<T>(items[i], items[i + 1]);
    return factor;
  }
};

/// Adds a 16 x 16 product to eight sums.
template <class T>
__device__ __forceinline__ void multiply_add(float* sums, const Fragment& left, const Fragment& right) {
#define CONFORMANCE_MMA(type, s, r)                                                                  \
  CONFORMANCE_PTX("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                             \
                  ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" : "+f"((s)[0]),       \
                  "+f"((s)[1]), "+f"((s)[2]), "+f"((s)[3]) : "r"(left.pairs[0]), "r"(left.pairs[1]), \
                  "r"(left.pairs[2]), "r"(left.pairs[3]), "r"((r)[0]), "r"((r)[1]))
  CONFORMANCE_UNROLL
  for (int half = 0; half < 2; ++half) {
    if constexpr (std::is_same_v<T, __half>) CONFORMANCE_MMA("f16", sums + 4 * half, right.pairs + 2 * half);
    if constexpr (!std::is_same_v<T, __half>)
      CONFORMANCE_MMA("bf16", sums + 4 * half, right.pairs + 2 * half);
  }
#undef CONFORMANCE_MMA
}

/// Adds `left` times the transpose of the tile's rows from `first`.
template <class T, int Count, int Depth, int Rows>
__device__ __forceinline__ void add_dots(Sums<Count>& sums, const Factor<Depth>& left, Tile<Depth, Rows> tile,
                                         unsigned first = 0) {
  CONFORMANCE_UNROLL
  for (int k = 0; k < Depth / 16; ++k) {
    CONFORMANCE_UNROLL
    for (int n = 0; n < Count / 16; ++n)
      multiply_add<T>(&sums.items[n * 8], left.parts[k], tile.across(first + n * 16, k * 16));
  }
}

/// Adds `left` times the tile's rows from `first`.
template <class T, int Count, int Columns, int Rows>
__device__ __forceinline__ void add_rows(Sums<Columns>& sums, const Factor<Count>& left,
                                         Tile<Columns, Rows> tile, unsigned first = 0) {
  CONFORMANCE_UNROLL
  for (int k = 0; k < Count / 16; ++k) {
    CONFORMANCE_UNROLL
    for (int n = 0; n < Columns / 16; ++n)
      multiply_add<T>(&sums.items[n * 8], left.parts[k],
                      tile.template downwards<true>(first + k * 16, n * 16));
  }
}

}  // namespace conformance::inline CONFORMANCE_BUILD::tensor_core
