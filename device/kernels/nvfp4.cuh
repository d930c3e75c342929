// The arithmetic of NVFP4 rows times a bfloat16 vector.
//
// A weight is 4.5 bits, so the GPU has time for only a few instructions on each. They are therefore decoded
// two at a time, as pairs of bfloat16, which hold any code times any scale exactly, and multiplied on the
// tensor cores.
#pragma once

#include "device/kernels/warp.cuh"

namespace conformance::inline CONFORMANCE_BUILD::nvfp4 {

inline constexpr int block_weights = 16;
inline constexpr int block_bytes = 9;

using Pair = std::uint32_t;

__device__ __forceinline__ float low_of(Pair pair) { return __uint_as_float(pair << 16); }
__device__ __forceinline__ float high_of(Pair pair) { return __uint_as_float(pair & 0xFFFF0000U); }

/// The low or the high halves of two pairs, as a pair.
template <bool High>
__device__ __forceinline__ Pair halves(Pair a, Pair b) {
#ifdef __CUDA_ARCH__
  return __byte_perm(a, b, High ? 0x7632 : 0x5410);
#else
  return High ? a >> 16 | (b & 0xFFFF0000U) : (a & 0xFFFFU) | b << 16;
#endif
}

/// One half of a pair twice, which costs no instruction as an operand of `multiply`.
template <bool High>
__device__ __forceinline__ Pair both_of(Pair pair) {
#ifdef __CUDA_ARCH__
  const __nv_bfloat162 typed = reinterpret_cast<const __nv_bfloat162&>(pair);
  const __nv_bfloat162 doubled = High ? __high2bfloat162(typed) : __low2bfloat162(typed);
  return reinterpret_cast<const Pair&>(doubled);
#else
  return halves<High>(pair, pair);
#endif
}

/// For products that bfloat16 holds exactly.
__device__ __forceinline__ Pair multiply(Pair a, Pair b) {
#if __CUDA_ARCH__ >= 800
  const __nv_bfloat162 product =
      __hmul2_rn(reinterpret_cast<const __nv_bfloat162&>(a), reinterpret_cast<const __nv_bfloat162&>(b));
  return reinterpret_cast<const Pair&>(product);
#else
  return __float_as_uint(low_of(a) * low_of(b)) >> 16 |
         (__float_as_uint(high_of(a) * high_of(b)) & 0xFFFF0000U);
#endif
}

// Both formats become bfloat16 by moving their exponent and mantissa to the bottom of its exponent, where
// their subnormals are its subnormals, and then multiplying away the difference in bias.

/// Two scales, each from a sign-extended byte.
__device__ __forceinline__ Pair decode_scales(int low, int high) {
  const Pair scales = multiply(
      halves<false>(static_cast<Pair>(low), static_cast<Pair>(high)) << 4 & 0x87F087F0U, 0x7B807B80U);
#if __CUDA_ARCH__ >= 800
  // The NaN code has become 480, the one value that overflows times 1.125 * 2^119. Infinity times 0 is NaN.
  Pair checked;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;"
      : "=r"(checked)
      : "r"(multiply(scales, 0x7B107B10U)), "r"(0U), "r"(scales));
  return checked;
#else
  return scales | ((low & 0x7F) == 0x7F ? 0x7FC0U : 0U) | ((high & 0x7F) == 0x7F ? 0x7FC00000U : 0U);
#endif
}

// A code needs 2^126, of which its scale has room for 2^119. If the inputs have room for the rest, the
// products stay the same and each pair of weights saves a multiplication.
inline constexpr Pair scale_lift = 0x7B007B00U;
inline constexpr Pair input_lift = 0x43004300U;

/// Weights `i` and `i + 4` of the eight in `codes`.
template <bool Lifted = false>
__device__ __forceinline__ Pair weight_pair(std::uint32_t codes, int i, Pair scale) {
  const std::uint32_t half = i < 2 ? codes : codes >> 8;
  // One multiplication puts a copy of the nibble where its sign belongs, and another where the rest does.
  const Pair spread = i % 2 == 0 ? (half & 0x000F000FU) * 0x1040U : (half & 0x00F000F0U) * 0x104U;
  const Pair small = spread & 0x81C081C0U;
  return multiply(Lifted ? small : multiply(small, 0x7E807E80U), scale);
}

struct RowSums {
  float first;
  float second;
};

/// Sums of products for two rows, over the lanes that share them.
class Accumulator {
 public:
#if __CUDA_ARCH__ >= 800
  static constexpr bool needs_every_lane = true;
#else
  static constexpr bool needs_every_lane = false;
#endif

  __device__ __forceinline__ void add(const Pair (&first)[2], const Pair (&second)[2], const Pair (&x)[2]) {
#if __CUDA_ARCH__ >= 800
    // Each four lanes bring a row of the first matrix and the matching column of the second, so the diagonal
    // of the product holds their sums. The rest of it is not used.
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(sums_[0]), "+f"(sums_[1]), "+f"(sums_[2]), "+f"(sums_[3])
        : "r"(first[0]), "r"(second[0]), "r"(first[1]), "r"(second[1]), "r"(x[0]), "r"(x[1]));
#else
    for (int i = 0; i < 2; ++i) {
      sums_[0] += low_of(first[i]) * low_of(x[i]) + high_of(first[i]) * high_of(x[i]);
      sums_[2] += low_of(second[i]) * low_of(x[i]) + high_of(second[i]) * high_of(x[i]);
    }
#endif
  }

  template <int Lanes>
  __device__ __forceinline__ RowSums total() const {
    RowSums own{sums_[0], sums_[2]};
#if __CUDA_ARCH__ >= 800
    const unsigned quad = threadIdx.x % 32 / 4;
    if (quad % 2 == 1) own = {sums_[1], sums_[3]};
    if (threadIdx.x % 4 != quad / 2) own = {};
#endif
    return {sum_over_lanes<Lanes>(own.first), sum_over_lanes<Lanes>(own.second)};
  }

 private:
  float sums_[4] = {};
};

template <int Words, bool Aligned, class T>
__device__ __forceinline__ Pack<std::uint32_t, Words> load_words(const T* from) {
  if constexpr (Aligned) return load_pack<Words>(reinterpret_cast<const std::uint32_t*>(from));
  constexpr int per_word = sizeof(std::uint32_t) / sizeof(T);
  Pack<std::uint32_t, Words> words{};
  CONFORMANCE_UNROLL
  for (int i = 0; i < Words * per_word; ++i) {
    words.items[i / per_word] |= std::uint32_t{from[i]} << (i % per_word * (32 / per_word));
  }
  return words;
}

/// Sixteen weights of a row, still packed.
struct Block {
  Pack<std::uint32_t, 2> codes;
  int scale;  ///< Sign-extended.
};

template <bool Aligned>
__device__ __forceinline__ Block load_block(const std::uint8_t* row, int blocks, int index) {
  return {load_words<2, Aligned>(row + index * 8L), static_cast<std::int8_t>(row[blocks * 8L + index])};
}

/// Eight inputs, paired as `weight_pair` pairs their weights.
using Inputs = Pack<Pair, 4>;

template <bool Aligned>
__device__ __forceinline__ Inputs load_inputs(const std::uint16_t* x) {
  const Inputs in_order = load_words<4, Aligned>(x);
  const Pair(&w)[4] = in_order.items;
  return {{halves<false>(w[0], w[2]), halves<true>(w[0], w[2]), halves<false>(w[1], w[3]),
           halves<true>(w[1], w[3])}};
}

template <bool Lifted, class InputsOf>
__device__ __forceinline__ void add_block(Accumulator& sums, const Block (&rows)[2], InputsOf inputs_of) {
  Pair both = decode_scales(rows[0].scale, rows[1].scale);
  if constexpr (Lifted) both = multiply(both, scale_lift);
  const Pair scales[2] = {both_of<false>(both), both_of<true>(both)};
  CONFORMANCE_UNROLL
  for (int half = 0; half < 2; ++half) {
    const Inputs x = inputs_of(half);
    const auto pair = [&](int row, int i) {
      return weight_pair<Lifted>(rows[row].codes.items[half], i, scales[row]);
    };
    sums.add({pair(0, 0), pair(0, 1)}, {pair(1, 0), pair(1, 1)}, {x.items[0], x.items[1]});
    sums.add({pair(0, 2), pair(0, 3)}, {pair(1, 2), pair(1, 3)}, {x.items[2], x.items[3]});
  }
}

/// By one thread alone, for a row too short to share.
__device__ __forceinline__ float dot_short_row(const std::uint8_t* row, const std::uint16_t* x, int blocks) {
  float sum = 0.0F;
  for (int index = 0; index < blocks; ++index, x += block_weights) {
    const Block block = load_block<false>(row, blocks, index);
    const Pair scale = decode_scales(block.scale, block.scale);
    CONFORMANCE_UNROLL
    for (int i = 0; i < 8; ++i) {
      const Pair weights = weight_pair(block.codes.items[i / 4], i % 4, scale);
      const int k = i / 4 * 8 + i % 4;
      sum += low_of(weights) * low_of(x[k]) + high_of(weights) * low_of(x[k + 4]);
    }
  }
  return sum;
}

}  // namespace conformance::inline CONFORMANCE_BUILD::nvfp4
