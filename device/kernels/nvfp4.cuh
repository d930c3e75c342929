// Dot products of NVFP4 rows with a bfloat16 vector, at the speed of memory.
//
// A weight is 4.5 bits, so the GPU has time for only a few instructions on each. They are therefore decoded
// two at a time, as pairs of bfloat16, which hold any code times any scale exactly, and multiplied on the
// tensor cores.
#pragma once

#include "device/kernels/warp.cuh"

namespace conformance::inline CONFORMANCE_BUILD::nvfp4 {

inline constexpr int block_weights = 16;
inline constexpr int block_bytes = 9;
/// This many neighbouring lanes share two rows.
inline constexpr int row_lanes = 8;

using Pair = std::uint32_t;

__device__ __forceinline__ float low_of(Pair pair) { return __uint_as_float(pair << 16); }
__device__ __forceinline__ float high_of(Pair pair) { return __uint_as_float(pair & 0xFFFF0000U); }

/// For products that bfloat16 holds exactly.
__device__ __forceinline__ Pair multiply(Pair a, Pair b) {
#if __CUDA_ARCH__ >= 800
  Pair product;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(product) : "r"(a), "r"(b), "r"(0x80008000U));
  return product;
#else
  return __float_as_uint(low_of(a) * low_of(b)) >> 16 |
         (__float_as_uint(high_of(a) * high_of(b)) & 0xFFFF0000U);
#endif
}

// Both formats become bfloat16 by moving their exponent and mantissa to the bottom of its exponent, where
// their subnormals are its subnormals, and then multiplying away the difference in bias.

__device__ __forceinline__ Pair scale_pair(std::int8_t byte) {
  const Pair bits = static_cast<Pair>(byte * 16) & 0x87F0U;
  return multiply((byte & 0x7F) == 0x7F ? 0x7FC07FC0U : bits * 0x10001U, 0x7B807B80U);
}

/// Weights `i` and `i + 4` of the eight in `codes`.
__device__ __forceinline__ Pair weight_pair(std::uint32_t codes, int i, Pair scale) {
  const std::uint32_t half = i < 2 ? codes : codes >> 8;
  // One multiplication puts a copy of the nibble where its sign belongs, and another where the rest does.
  const Pair spread = i % 2 == 0 ? (half & 0x000F000FU) * 0x1040U : (half & 0x00F000F0U) * 0x104U;
  return multiply(multiply(spread & 0x81C081C0U, 0x7E807E80U), scale);
}

struct RowSums {
  float first;
  float second;
};

/// Sums of products for two rows, over the lanes that share them.
class Accumulator {
 public:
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

  __device__ __forceinline__ RowSums total() const {
    RowSums own{sums_[0], sums_[2]};
#if __CUDA_ARCH__ >= 800
    const unsigned quad = threadIdx.x % 32 / 4;
    if (quad % 2 == 1) own = {sums_[1], sums_[3]};
    if (threadIdx.x % 4 != quad / 2) own = {};
#endif
    return {sum_over_lanes<row_lanes>(own.first), sum_over_lanes<row_lanes>(own.second)};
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
  for (int i = 0; i < Words * per_word; ++i)
    words.items[i / per_word] |= std::uint32_t{from[i]} << (i % per_word * (32 / per_word));
  return words;
}

/// Sixteen weights of a row, still packed.
struct Block {
  Pack<std::uint32_t, 2> codes;
  std::int8_t scale;
};

template <bool Aligned>
__device__ __forceinline__ Block load_block(const std::uint8_t* row, int blocks, int index) {
  return {load_words<2, Aligned>(row + index * 8L), static_cast<std::int8_t>(row[blocks * 8L + index])};
}

/// ⟨first, x⟩ and ⟨second, x⟩ for rows of `blocks` blocks. The whole warp calls it. `Aligned` needs rows
/// aligned to 8 bytes and `x` to 16, and changes no bit of the result.
template <bool Aligned>
__device__ __forceinline__ RowSums dot_two_rows(const std::uint8_t* first, const std::uint8_t* second,
                                                const std::uint16_t* x, int blocks) {
  // Blocks that a lane has in flight. The model's rows have 40 and 160.
  constexpr int depth = 5;
  Accumulator sums;
  for (int start = 0; start < blocks; start += depth * row_lanes) {
    const int own = start + static_cast<int>(threadIdx.x % row_lanes);
    Block held[depth][2] = {};
    CONFORMANCE_UNROLL
    for (int k = 0; k < depth; ++k) {
      if (own + k * row_lanes >= blocks) continue;
      held[k][0] = load_block<Aligned>(first, blocks, own + k * row_lanes);
      held[k][1] = load_block<Aligned>(second, blocks, own + k * row_lanes);
    }
    CONFORMANCE_UNROLL
    for (int k = 0; k < depth; ++k) {
#ifndef __CUDA_ARCH__  // Zeros add nothing, and only the tensor cores need every lane.
      if (own + k * row_lanes >= blocks) break;
#endif
      Pack<std::uint32_t, 8> inputs{};
      if (own + k * row_lanes < blocks)
        inputs = load_words<8, Aligned>(x + std::int64_t{own + k * row_lanes} * block_weights);
      const Pair scales[2] = {scale_pair(held[k][0].scale), scale_pair(held[k][1].scale)};
      CONFORMANCE_UNROLL
      for (int quarter = 0; quarter < 4; ++quarter) {
        const int word = quarter / 2;
        const int i = quarter % 2 * 2;
        const std::uint32_t near = inputs.items[word * 4 + i / 2];
        const std::uint32_t far = inputs.items[word * 4 + i / 2 + 2];
        const auto pair = [&](int row, int at) {
          return weight_pair(held[k][row].codes.items[word], at, scales[row]);
        };
        sums.add({pair(0, i), pair(0, i + 1)}, {pair(1, i), pair(1, i + 1)},
                 {(near & 0xFFFFU) | far << 16, near >> 16 | (far & 0xFFFF0000U)});
      }
    }
  }
  return sums.total();
}

/// The same for one thread alone, on a row too short to share.
__device__ __forceinline__ float dot_short_row(const std::uint8_t* row, const std::uint16_t* x, int blocks) {
  float sum = 0.0F;
  for (int index = 0; index < blocks; ++index, x += block_weights) {
    const Block block = load_block<false>(row, blocks, index);
    const Pair scale = scale_pair(block.scale);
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
