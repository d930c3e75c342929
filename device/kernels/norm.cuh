// RMS normalisation with an optional gate, shared by rms_norm and gated_rms_norm.
//
// The order of the sum depends on the group's width alone, never on type, alignment or batch: a thread takes
// chunks of eight elements whether or not it can load them as vectors. That is what makes the fused operator
// bit-identical to its float32 chain.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>

#include "device/kernels/activations.cuh"
#include "device/kernels/indexing.cuh"
#include "device/kernels/warp.cuh"

namespace conformance::inline CONFORMANCE_BUILD {

enum class NormGate : std::uint8_t { none, silu, sigmoid };

/// S is the type of the scale.
template <class T, class S>
struct NormProblem {
  const T* x;
  const S* scale;
  const T* gate;
  T* y;
  std::int64_t groups;
  std::int64_t width;
  float epsilon;
  float inverse_width = 1.0F / static_cast<float>(width);
};

template <NormGate Gate>
__device__ __forceinline__ float open_gate(float gate) {
  return Gate == NormGate::silu ? silu(gate) : sigmoid(gate);
}

/// Up to eight neighbouring elements of one group.
template <class T, NormGate Gate, bool Vector>
class NormChunk {
 public:
  /// `count` may be anything; a chunk past the group's end is empty.
  template <class S, class Count>
  __device__ __forceinline__ void load(const NormProblem<T, S>& problem, std::int64_t offset, Count count) {
    count_ = count <= 0 ? 0 : count < vector_width ? static_cast<int>(count) : vector_width;
    x_ = read(problem.x + offset);
    if constexpr (Gate != NormGate::none) gate_ = read(problem.gate + offset);
  }

  /// As many elements as the chunk has, and zeros for the rest.
  template <class U>
  __device__ __forceinline__ Pack<U, vector_width> read(const U* from) const {
    Pack<U, vector_width> pack{};
    if constexpr (Vector) {
      // As words, or nvcc would merge the two outcomes element by element.
      constexpr int word_count = sizeof(pack) / sizeof(std::uint32_t);
      Pack<std::uint32_t, word_count> words{};
      if (count_ > 0) words = load_pack<word_count>(reinterpret_cast<const std::uint32_t*>(from));
      memcpy(&pack, &words, sizeof(pack));
    } else {
      CONFORMANCE_UNROLL
      for (int i = 0; i < vector_width; ++i) {
        if (i < count_) pack.items[i] = from[i];
      }
    }
    return pack;
  }

  __device__ __forceinline__ float add_squares(float sum) const {
    CONFORMANCE_UNROLL
    for (int i = 0; i < vector_width; ++i) {
      if (Vector || i < count_) sum = __fmaf_rn(x_[i], x_[i], sum);
    }
    return sum;
  }

  /// `inverse_rms()` may be a reduction, whose latency the gate's arithmetic then hides.
  template <class S, class InverseRms>
  __device__ __forceinline__ void finish(const Pack<S, vector_width>& weights, T* y,
                                         InverseRms inverse_rms) const {
    float result[vector_width] = {};
    CONFORMANCE_UNROLL
    for (int i = 0; i < vector_width && Gate != NormGate::none; ++i) {
      if (Vector || i < count_) result[i] = open_gate<Gate>(gate_[i]);
    }
    const float factor = inverse_rms();
    CONFORMANCE_UNROLL
    for (int i = 0; i < vector_width; ++i) {
      if (!Vector && i >= count_) break;
      const float normalised = __fmul_rn(__fmul_rn(x_[i], factor), weights[i]);
      result[i] = Gate == NormGate::none ? normalised : __fmul_rn(normalised, result[i]);
      if constexpr (!Vector) y[i] = from_float<T>(result[i]);
    }
    if constexpr (Vector) {
      const Pack<T, vector_width> rounded = round_pack<T>(result);
      if (count_ > 0) store_pack(y, rounded);
    }
  }

 private:
  Pack<T, vector_width> x_{};
  Pack<T, vector_width> gate_{};
  int count_ = 0;
};

template <class T, class S>
__device__ __forceinline__ float inverse_rms(const NormProblem<T, S>& problem, float sum_of_squares) {
  return rsqrtf(__fmaf_rn(sum_of_squares, problem.inverse_width, problem.epsilon));
}

inline constexpr int narrow_norm_threads = 128;
inline constexpr int narrow_norm_depth = 2;

/// Groups of up to 256 elements: 2^`lane_bits` lanes of a warp each. A thread works on `Depth` groups at
/// once.
template <class T, class S, NormGate Gate, bool Vector, int Depth>
__global__ void __launch_bounds__(narrow_norm_threads)
    narrow_norm_kernel(NormProblem<T, S> problem, std::int64_t first_group, int lane_bits) {
  const int groups_per_pass = static_cast<int>(blockDim.x >> lane_bits);
  const int groups_per_block = groups_per_pass * Depth;
  const std::int64_t group =
      first_group + std::int64_t{blockIdx.x} * groups_per_block + (threadIdx.x >> lane_bits);
  const int lanes = 1 << lane_bits;
  const int width = static_cast<int>(problem.width);
  const int column = static_cast<int>(threadIdx.x & (lanes - 1)) * vector_width;
  const std::int64_t offset = group * width + column;
  await_predecessor(problem.x + offset, problem.gate + offset, problem.scale + column, problem.y + offset);

  NormChunk<T, Gate, Vector> chunks[Depth];
  CONFORMANCE_UNROLL
  for (int k = 0; k < Depth; ++k) {
    chunks[k].load(problem, offset + std::int64_t{k} * groups_per_pass * width,
                   group + std::int64_t{k} * groups_per_pass < problem.groups ? width - column : 0);
  }
  const Pack<S, vector_width> weights = chunks[0].read(problem.scale + column);

  CONFORMANCE_UNROLL
  for (int k = 0; k < Depth; ++k) {
    chunks[k].finish(weights, problem.y + offset + std::int64_t{k} * groups_per_pass * width, [&] {
      return inverse_rms(problem, sum_over_lanes(chunks[k].add_squares(0.0F), lanes));
    });
  }
}

/// A few such groups, where only latency counts: a block each, with a thread per element. Every warp forms
/// the whole sum for itself, in the same order as above.
template <class T, class S, NormGate Gate>
__global__ void few_norm_kernel(NormProblem<T, S> problem, int lanes) {
  const int width = static_cast<int>(problem.width);
  const int column = static_cast<int>(threadIdx.x & (lanes - 1)) * vector_width;
  const int own = static_cast<int>(threadIdx.x) < width ? static_cast<int>(threadIdx.x) : 0;
  const int first = static_cast<int>(blockIdx.x) * width;
  T* const y = problem.y + first + own;
  await_predecessor(problem.x + first + column, problem.x + first + own, problem.scale + own, y);

  NormChunk<T, NormGate::none, true> chunk;
  chunk.load(problem, first + column, width - column);
  const float x = to_float(problem.x[first + own]);
  const float weight = to_float(problem.scale[own]);
  const float opening = Gate == NormGate::none ? 1.0F : open_gate<Gate>(to_float(problem.gate[first + own]));
  const float factor = inverse_rms(problem, sum_over_lanes(chunk.add_squares(0.0F), lanes));
  if (problem.y == problem.x || problem.y == problem.gate) __syncthreads();
  if (static_cast<int>(threadIdx.x) < width) {
    *y = from_float<T>(__fmul_rn(__fmul_rn(__fmul_rn(x, factor), weight), opening));
  }
}

inline constexpr int wide_norm_held_chunks = 2;
inline constexpr int wide_norm_max_threads = 1024;

/// One block per group. Up to 16,384 elements stay in registers; the rest are read twice. `Fits` says
/// that there is no rest, which without a gate saves enough registers to fill a multiprocessor.
template <class T, class S, NormGate Gate, bool Vector, bool Fits = false>
__global__ void __launch_bounds__(wide_norm_max_threads)
    wide_norm_kernel(NormProblem<T, S> problem, std::int64_t first_group) {
  CONFORMANCE_SHARED(float, warp_sums, 32);
  const std::int64_t base = (first_group + blockIdx.x) * problem.width;
  const std::int64_t first = std::int64_t{threadIdx.x} * vector_width;
  const std::int64_t stride = std::int64_t{blockDim.x} * vector_width;
  const std::int64_t first_unheld = first + wide_norm_held_chunks * stride;
  await_predecessor();

  NormChunk<T, Gate, Vector> held[wide_norm_held_chunks];
  CONFORMANCE_UNROLL
  for (int k = 0; k < wide_norm_held_chunks; ++k) {
    held[k].load(problem, base + first + k * stride, problem.width - first - k * stride);
  }
  float sum = 0.0F;
  CONFORMANCE_UNROLL
  for (int k = 0; k < wide_norm_held_chunks; ++k) sum = held[k].add_squares(sum);
  for (std::int64_t column = first_unheld; !Fits && column < problem.width; column += stride) {
    NormChunk<T, NormGate::none, Vector> chunk;
    chunk.load(problem, base + column, problem.width - column);
    sum = chunk.add_squares(sum);
  }

  sum = sum_over_lanes(sum, 32);
  if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = sum;
  __syncthreads();
  sum = 0.0F;
  for (unsigned warp = 0; warp < blockDim.x / 32; ++warp) sum = __fadd_rn(sum, warp_sums[warp]);
  const auto factor = [value = inverse_rms(problem, sum)] { return value; };

  CONFORMANCE_UNROLL
  for (int k = 0; k < wide_norm_held_chunks; ++k) {
    held[k].finish(held[k].read(problem.scale + first + k * stride), problem.y + base + first + k * stride,
                   factor);
  }
  for (std::int64_t column = first_unheld; !Fits && column < problem.width; column += stride) {
    NormChunk<T, Gate, Vector> chunk;
    chunk.load(problem, base + column, problem.width - column);
    chunk.finish(chunk.read(problem.scale + column), problem.y + base + column, factor);
  }
}

template <NormGate Gate, class T, class S>
void launch_norm(const NormProblem<T, S>& problem, void* stream) {
  const bool vector =
      problem.width % vector_width == 0 && vector_aligned(problem.x, problem.scale, problem.gate, problem.y);
  const std::int64_t chunks = ceil_div(problem.width, vector_width);
  const bool narrow = chunks <= 32;
  const int lane_bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(chunks - 1)));
  if (narrow && vector && problem.groups > 0 && problem.groups <= 256) {
    const auto threads = static_cast<unsigned>(ceil_div(problem.width, 32) * 32);
    return launch(few_norm_kernel<T, S, Gate>,
                  LaunchShape{.grid = static_cast<unsigned>(problem.groups),
                              .block = threads,
                              .stream = stream,
                              .early_start = true},
                  problem, 1 << lane_bits);
  }
  const std::int64_t threads =
      narrow ? narrow_norm_threads
             : std::min<std::int64_t>(ceil_div(chunks, std::int64_t{32} * wide_norm_held_chunks) * 32,
                                      wide_norm_max_threads);
  const std::int64_t groups_per_block =
      narrow ? (threads >> lane_bits) * (vector ? narrow_norm_depth : 1) : 1;

  for (std::int64_t first = 0; first < problem.groups; first += groups_per_block * int32_limit) {
    const std::int64_t blocks = std::min(ceil_div(problem.groups - first, groups_per_block), int32_limit);
    const LaunchShape shape{.grid = static_cast<unsigned>(blocks),
                            .block = static_cast<unsigned>(threads),
                            .stream = stream,
                            .early_start = true};
    if (narrow) {
      launch(vector ? narrow_norm_kernel<T, S, Gate, true, narrow_norm_depth>
                    : narrow_norm_kernel<T, S, Gate, false, 1>,
             shape, problem, first, lane_bits);
    } else {
      constexpr bool gains_if_it_fits = Gate == NormGate::none;
      const bool fits = chunks <= threads * wide_norm_held_chunks;
      const auto with_vectors =
          fits ? wide_norm_kernel<T, S, Gate, true, gains_if_it_fits> : wide_norm_kernel<T, S, Gate, true>;
      launch(vector ? with_vectors : wide_norm_kernel<T, S, Gate, false>, shape, problem, first);
    }
  }
}

}  // namespace conformance::inline CONFORMANCE_BUILD
