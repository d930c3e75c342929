// RMS normalisation with an optional gate, shared by rms_norm and gated_rms_norm.
//
// The order of the sum depends on the group's width alone, never on type, alignment or batch: a thread takes
// chunks of eight elements whether or not it can load them as vectors. That is what makes the fused operator
// bit-identical to its float32 chain.
#pragma once

#include <bit>

#include "device/kernels/activations.cuh"
#include "device/kernels/elementwise.cuh"

namespace conformance::inline CONFORMANCE_BUILD {

enum class NormGate : std::uint8_t { none, silu, sigmoid };

template <class T>
struct NormProblem {
  const T* x;
  const T* scale;
  const T* gate;
  T* y;
  std::int64_t groups;
  std::int64_t width;
  float epsilon;
};

/// Up to eight neighbouring elements of one group.
template <class T, NormGate Gate, bool Vector>
class NormChunk {
 public:
  /// `count` may be anything; a chunk past the group's end is empty.
  __device__ __forceinline__ void load(const NormProblem<T>& problem, std::int64_t offset,
                                       std::int64_t count) {
    count_ = count <= 0 ? 0 : count < vector_width ? static_cast<int>(count) : vector_width;
    if (count_ == 0) return;
    x_ = read(problem.x + offset);
    if constexpr (Gate != NormGate::none) gate_ = read(problem.gate + offset);
  }

  __device__ __forceinline__ float add_squares(float sum) const {
    if (count_ == 0) return sum;
    CONFORMANCE_UNROLL
    for (int i = 0; i < vector_width; ++i) {
      if (holds(i)) sum = __fmaf_rn(x_[i], x_[i], sum);
    }
    return sum;
  }

  __device__ __forceinline__ void finish(const T* scale, T* y, float inverse_rms) const {
    if (count_ == 0) return;
    const Pack<T, vector_width> weights = read(scale);
    float result[vector_width];
    CONFORMANCE_UNROLL
    for (int i = 0; i < vector_width; ++i) {
      if (!holds(i)) break;
      result[i] = __fmul_rn(__fmul_rn(x_[i], inverse_rms), weights[i]);
      if constexpr (Gate == NormGate::silu) result[i] = __fmul_rn(result[i], silu(gate_[i]));
      if constexpr (Gate == NormGate::sigmoid) result[i] = __fmul_rn(result[i], sigmoid(gate_[i]));
      if constexpr (!Vector) y[i] = from_float<T>(result[i]);
    }
    if constexpr (Vector) store_pack(y, round_pack<T>(result));
  }

 private:
  __device__ __forceinline__ bool holds(int i) const { return Vector || i < count_; }

  __device__ __forceinline__ Pack<T, vector_width> read(const T* from) const {
    if constexpr (Vector) return load_pack<vector_width>(from);
    Pack<T, vector_width> pack{};
    CONFORMANCE_UNROLL
    for (int i = 0; i < vector_width; ++i) {
      if (holds(i)) pack.items[i] = from[i];
    }
    return pack;
  }

  Pack<T, vector_width> x_{};
  Pack<T, vector_width> gate_{};
  int count_ = 0;
};

/// The sum over each aligned run of `lanes` lanes, with the same bits in all of them.
__device__ __forceinline__ float sum_over_lanes(float value, int lanes) {
  CONFORMANCE_UNROLL
  for (int step = 16; step > 0; step /= 2) {
    if (step < lanes) value = __fadd_rn(value, __shfl_xor_sync(full_warp, value, step));
  }
  return value;
}

template <class T>
__device__ __forceinline__ float inverse_rms(const NormProblem<T>& problem, float sum_of_squares) {
  return rsqrtf(__fadd_rn(__fdiv_rn(sum_of_squares, static_cast<float>(problem.width)), problem.epsilon));
}

inline constexpr int narrow_norm_threads = 128;

/// Groups of up to 256 elements: 2^`lane_bits` lanes of a warp each.
template <class T, NormGate Gate, bool Vector>
__global__ void __launch_bounds__(narrow_norm_threads)
    narrow_norm_kernel(NormProblem<T> problem, std::int64_t first_group, int lane_bits) {
  const std::int64_t group =
      first_group + ((std::int64_t{blockIdx.x} * narrow_norm_threads + threadIdx.x) >> lane_bits);
  const int lanes = 1 << lane_bits;
  const int column = static_cast<int>(threadIdx.x & (lanes - 1)) * vector_width;
  const std::int64_t offset = group * problem.width + column;
  await_predecessor();

  NormChunk<T, Gate, Vector> chunk;
  chunk.load(problem, offset, group < problem.groups ? problem.width - column : 0);
  const float sum = sum_over_lanes(chunk.add_squares(0.0F), lanes);
  chunk.finish(problem.scale + column, problem.y + offset, inverse_rms(problem, sum));
}

inline constexpr int wide_norm_held_chunks = 2;
inline constexpr int wide_norm_max_threads = 1024;

/// One block per group. Up to 16,384 elements stay in registers; the rest are read twice.
template <class T, NormGate Gate, bool Vector>
__global__ void __launch_bounds__(wide_norm_max_threads)
    wide_norm_kernel(NormProblem<T> problem, std::int64_t first_group) {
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
  for (std::int64_t column = first_unheld; column < problem.width; column += stride) {
    NormChunk<T, NormGate::none, Vector> chunk;
    chunk.load(problem, base + column, problem.width - column);
    sum = chunk.add_squares(sum);
  }

  sum = sum_over_lanes(sum, 32);
  if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = sum;
  __syncthreads();
  sum = 0.0F;
  for (unsigned warp = 0; warp < blockDim.x / 32; ++warp) sum = __fadd_rn(sum, warp_sums[warp]);
  const float factor = inverse_rms(problem, sum);

  CONFORMANCE_UNROLL
  for (int k = 0; k < wide_norm_held_chunks; ++k) {
    held[k].finish(problem.scale + first + k * stride, problem.y + base + first + k * stride, factor);
  }
  for (std::int64_t column = first_unheld; column < problem.width; column += stride) {
    NormChunk<T, Gate, Vector> chunk;
    chunk.load(problem, base + column, problem.width - column);
    chunk.finish(problem.scale + column, problem.y + base + column, factor);
  }
}

template <NormGate Gate, class T>
void launch_norm(const NormProblem<T>& problem, void* stream) {
  const bool vector =
      problem.width % vector_width == 0 && vector_aligned(problem.x, problem.scale, problem.gate, problem.y);
  const std::int64_t chunks = ceil_div(problem.width, vector_width);
  const bool narrow = chunks <= 32;
  const int lane_bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(chunks - 1)));
  const std::int64_t groups_per_block = narrow ? narrow_norm_threads >> lane_bits : 1;
  const std::int64_t threads =
      narrow ? narrow_norm_threads
             : std::min<std::int64_t>(ceil_div(chunks, std::int64_t{32} * wide_norm_held_chunks) * 32,
                                      wide_norm_max_threads);

  for (std::int64_t first = 0; first < problem.groups; first += groups_per_block * int32_limit) {
    const std::int64_t blocks = std::min(ceil_div(problem.groups - first, groups_per_block), int32_limit);
    const LaunchShape shape{.grid = static_cast<unsigned>(blocks),
                            .block = static_cast<unsigned>(threads),
                            .stream = stream,
                            .early_start = true};
    if (narrow) {
      launch(vector ? narrow_norm_kernel<T, Gate, true> : narrow_norm_kernel<T, Gate, false>, shape, problem,
             first, lane_bits);
    } else {
      launch(vector ? wide_norm_kernel<T, Gate, true> : wide_norm_kernel<T, Gate, false>, shape, problem,
             first);
    }
  }
}

}  // namespace conformance::inline CONFORMANCE_BUILD
