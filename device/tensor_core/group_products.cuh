// The same products for four neighbouring warps that take one whole tile. On Hopper they then read it once,
// with wgmma, whose registers are laid out as those of mma.
#pragma once

#include "device/tensor_core/products.cuh"

namespace conformance::inline CONFORMANCE_BUILD::tensor_core {

/// Each product can do other work meanwhile, which must leave its registers alone.
struct Nothing {
  __device__ __forceinline__ void operator()() const {}
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/// Starts to add a 64 x 16 x 64 product. `right` is in a panel.
template <class T, bool Transposed>
__device__ __forceinline__ void start_product(float* s, const Fragment& left, std::uint32_t right) {
  constexpr std::uint64_t swizzle_of_128_bytes = std::uint64_t{1} << 62;
  constexpr std::uint64_t eight_rows_apart = std::uint64_t{1024 / 16} << 32;
  constexpr std::uint64_t panels_apart = std::uint64_t{panel_bytes / 16} << 16;
  const std::uint64_t descriptor = swizzle_of_128_bytes | eight_rows_apart | panels_apart | right / 16;
#define CONFORMANCE_FOUR(i) "+f"(s[i]), "+f"(s[(i) + 1]), "+f"(s[(i) + 2]), "+f"(s[(i) + 3])
#define CONFORMANCE_WGMMA(type)                                                                           \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type                                \
               " {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23," \
               "%24,%25,%26,%27,%28,%29,%30,%31}, {%32,%33,%34,%35}, %36, 1, 1, 1, %37;"                  \
               : CONFORMANCE_FOUR(0), CONFORMANCE_FOUR(4), CONFORMANCE_FOUR(8), CONFORMANCE_FOUR(12),     \
                 CONFORMANCE_FOUR(16), CONFORMANCE_FOUR(20), CONFORMANCE_FOUR(24), CONFORMANCE_FOUR(28)   \
               : "r"(left.pairs[0]), "r"(left.pairs[1]), "r"(left.pairs[2]), "r"(left.pairs[3]),          \
                 "l"(descriptor), "n"(Transposed ? 1 : 0))
  if constexpr (std::is_same_v<T, __half>) CONFORMANCE_WGMMA("f16");
  if constexpr (!std::is_same_v<T, __half>) CONFORMANCE_WGMMA("bf16");
#undef CONFORMANCE_WGMMA
#undef CONFORMANCE_FOUR
}

/// `start()` starts the products, which are done when this returns.
template <int Columns, int Depth, class Meanwhile, class Start>
__device__ __forceinline__ void run_products(Sums<Columns>& sums, Factor<Depth>& left, Meanwhile meanwhile,
                                             Start start) {
  // These keep the compiler from moving work on the registers in among the products.
  const auto pin_sums = [&] { sums.for_each([](float& sum, int, int) { asm volatile("" : "+f"(sum)); }); };
  CONFORMANCE_UNROLL
  for (int i = 0; i < Depth / 4; ++i) asm volatile("" : "+r"(left.parts[i / 4].pairs[i % 4]));
  pin_sums();
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  start();
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  meanwhile();
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin_sums();
}

#endif

template <class T, int Depth, class Meanwhile = Nothing>
__device__ __forceinline__ void add_dots_together(Sums<tile_rows>& sums, Factor<Depth>& left,
                                                  Tile<Depth> tile, Meanwhile meanwhile = {}) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  run_products(sums, left, meanwhile, [&] {
    CONFORMANCE_UNROLL
    for (int k = 0; k < Depth / 16; ++k)
      start_product<T, false>(sums.items, left.parts[k], tile.at(0, k * 16));
  });
#else
  meanwhile();
  add_dots<T>(sums, left, tile);
#endif
}

template <class T, int Columns, class Meanwhile = Nothing>
__device__ __forceinline__ void add_rows_together(Sums<Columns>& sums, Factor<tile_rows>& left,
                                                  Tile<Columns> tile, Meanwhile meanwhile = {}) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  run_products(sums, left, meanwhile, [&] {
    CONFORMANCE_UNROLL
    for (int k = 0; k < tile_rows / 16; ++k) {
      CONFORMANCE_UNROLL
      for (int column = 0; column < Columns; column += panel_columns)
        start_product<T, true>(&sums.items[column / 2], left.parts[k], tile.at(k * 16, column));
    }
  });
#else
  meanwhile();
  add_rows<T>(sums, left, tile);
#endif
}

}  // namespace conformance::inline CONFORMANCE_BUILD::tensor_core
