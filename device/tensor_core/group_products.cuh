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

/// Starts a 64 x 16 x `Columns` product. `right` is the address of its corner in `Whole`.
template <class T, int Columns, class Whole, bool Transposed, bool Adds = true>
__device__ __forceinline__ void start_product(float* s, const Fragment& left, std::uint32_t right) {
  constexpr std::uint64_t swizzle_of_128_bytes = std::uint64_t{1} << 62;
  constexpr std::uint64_t eight_rows_apart = std::uint64_t{1024 / 16} << 32;
  constexpr std::uint64_t panels_apart = std::uint64_t{Whole::panel_bytes / 16} << 16;
  const std::uint64_t descriptor = swizzle_of_128_bytes | eight_rows_apart | panels_apart | right / 16;
#define CONFORMANCE_FOUR(i) "+f"(s[i]), "+f"(s[(i) + 1]), "+f"(s[(i) + 2]), "+f"(s[(i) + 3])
#define CONFORMANCE_SIXTEEN(i) \
  CONFORMANCE_FOUR(i), CONFORMANCE_FOUR((i) + 4), CONFORMANCE_FOUR((i) + 8), CONFORMANCE_FOUR((i) + 12)
#define CONFORMANCE_FIRST_SUMS                                                                              \
  "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%" \
  "28,%29,%30,%31"
#define CONFORMANCE_FACTORS                                                                        \
  "r"(left.pairs[0]), "r"(left.pairs[1]), "r"(left.pairs[2]), "r"(left.pairs[3]), "l"(descriptor), \
      "n"(Adds ? 1 : 0), "n"(Transposed ? 1 : 0)
#define CONFORMANCE_WGMMA(type)                                                                              \
  if constexpr (Columns == 64) {                                                                             \
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type " {" CONFORMANCE_FIRST_SUMS     \
                 "}, {%32,%33,%34,%35}, %36, %37, 1, 1, %38;"                                                \
                 : CONFORMANCE_SIXTEEN(0), CONFORMANCE_SIXTEEN(16)                                           \
                 : CONFORMANCE_FACTORS);                                                                     \
  } else {                                                                                                   \
    asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32." type "." type " {" CONFORMANCE_FIRST_SUMS    \
                 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53," \
                 "%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"                                                   \
                 "}, {%64,%65,%66,%67}, %68, %69, 1, 1, %70;"                                                \
                 : CONFORMANCE_SIXTEEN(0), CONFORMANCE_SIXTEEN(16), CONFORMANCE_SIXTEEN(32),                 \
                   CONFORMANCE_SIXTEEN(48)                                                                   \
                 : CONFORMANCE_FACTORS);                                                                     \
  }
  if constexpr (std::is_same_v<T, __half>) {
    CONFORMANCE_WGMMA("f16")
  } else {
    CONFORMANCE_WGMMA("bf16")
  }
#undef CONFORMANCE_WGMMA
#undef CONFORMANCE_FACTORS
#undef CONFORMANCE_FIRST_SUMS
#undef CONFORMANCE_SIXTEEN
#undef CONFORMANCE_FOUR
}

template <class T, bool Adds, int Rows, int Depth>
__device__ __forceinline__ void start_dots(Sums<Rows>& sums, const Factor<Depth>& left,
                                           Tile<Depth, Rows> tile) {
  start_product<T, Rows, decltype(tile), false, Adds>(sums.items, left.parts[0], tile.at(0, 0));
  CONFORMANCE_UNROLL
  for (int k = 1; k < Depth / 16; ++k)
    start_product<T, Rows, decltype(tile), false>(sums.items, left.parts[k], tile.at(0, k * 16));
}

template <class T, int Rows, int Columns>
__device__ __forceinline__ void start_rows(Sums<Columns>& sums, const Factor<Rows>& left,
                                           Tile<Columns, Rows> tile) {
  constexpr int at_once = Columns < 128 ? Columns : 128;
  CONFORMANCE_UNROLL
  for (int k = 0; k < Rows / 16; ++k) {
    CONFORMANCE_UNROLL
    for (int column = 0; column < Columns; column += at_once)
      start_product<T, at_once, decltype(tile), true>(&sums.items[column / 2], left.parts[k],
                                                      tile.at(k * 16, column));
  }
}

// These keep the compiler from moving work on the registers in among the products.
template <int Columns>
__device__ __forceinline__ void pin(Sums<Columns>& sums) {
  sums.for_each([](float& sum, int, int) { asm volatile("" : "+f"(sum)); });
}
template <int Depth>
__device__ __forceinline__ void pin(Factor<Depth>& left) {
  CONFORMANCE_UNROLL
  for (int i = 0; i < Depth / 4; ++i) asm volatile("" : "+r"(left.parts[i / 4].pairs[i % 4]));
}

/// `start()` starts products on `operands`, which are done when this returns.
template <class Start, class Meanwhile, class... Operands>
__device__ __forceinline__ void run_products(Start start, Meanwhile meanwhile, Operands&... operands) {
  (pin(operands), ...);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  start();
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  meanwhile();
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  (pin(operands), ...);
}

#endif

template <class T, int Rows, int Depth, class Meanwhile = Nothing>
__device__ __forceinline__ void add_dots_together(Sums<Rows>& sums, Factor<Depth>& left,
                                                  Tile<Depth, Rows> tile, Meanwhile meanwhile = {}) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  run_products([&] { start_dots<T, true>(sums, left, tile); }, meanwhile, left, sums);
#else
  meanwhile();
  add_dots<T>(sums, left, tile);
#endif
}

template <class T, int Rows, int Columns, class Meanwhile = Nothing>
__device__ __forceinline__ void add_rows_together(Sums<Columns>& sums, Factor<Rows>& left,
                                                  Tile<Columns, Rows> tile, Meanwhile meanwhile = {}) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  run_products([&] { start_rows<T>(sums, left, tile); }, meanwhile, left, sums);
#else
  meanwhile();
  add_rows<T>(sums, left, tile);
#endif
}

/// Both, with no wait between them if the registers allow. `dots` start from zero.
template <class T, int Rows, int Columns, class Meanwhile>
__device__ __forceinline__ void add_rows_and_set_dots(Sums<Columns>& sums, Factor<Rows>& weights,
                                                      Tile<Columns, Rows> rows, Sums<Rows>& dots,
                                                      Factor<Columns>& left, Tile<Columns, Rows> others,
                                                      Meanwhile meanwhile) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  if constexpr (Columns <= 128) {
    const auto start = [&] {
      start_rows<T>(sums, weights, rows);
      start_dots<T, false>(dots, left, others);
    };
    return run_products(start, meanwhile, weights, left, sums, dots);
  }
#endif
  add_rows_together<T>(sums, weights, rows, meanwhile);
  add_dots_together<T>(dots = {}, left, others);
}

}  // namespace conformance::inline CONFORMANCE_BUILD::tensor_core
