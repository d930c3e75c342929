// RMS normalisation with an optional gate, shared by rms_norm and gated_rms_norm. Their sums have one order,
// which makes the fused operator bit-identical to its float32 chain.
#pragma once

#include "device/kernels/activations.cuh"
#include "device/kernels/row_kernel.cuh"

namespace conformance::inline CONFORMANCE_BUILD {

enum class NormGate : std::uint8_t { none, silu, sigmoid };

/// S is the type of the scale.
template <class T, class S, NormGate Gate>
struct RmsNorm {
  const T* x;
  const S* scale;
  const T* gate;
  T* y;
  float inverse_width;
  float epsilon;

  /// The gate, or with none the scale, is loaded with the values, so that both are in flight at once.
  struct Values : Floats {
    Pack<T, vector_width> gates;
    Pack<S, vector_width> weights;
  };

  static __device__ __forceinline__ float opening(float own) {
    return Gate == NormGate::none ? 1.0F : Gate == NormGate::silu ? silu(own) : sigmoid(own);
  }
  static __device__ __forceinline__ float result(float value, float factor, float weight, float opened) {
    const float normalised = __fmul_rn(__fmul_rn(value, factor), weight);
    return Gate == NormGate::none ? normalised : __fmul_rn(normalised, opened);
  }
  template <class Row>
  __device__ __forceinline__ float factor_of(Row& row) const {
    return rsqrtf(__fmaf_rn(row.sum_of_squares(), inverse_width, epsilon));
  }

  template <class Chunk>
  __device__ __forceinline__ Values load(const Chunk& chunk) const {
    Values values{chunk.read(x + chunk.offset), {}, {}};
    if constexpr (Gate == NormGate::none) values.weights = chunk.read_pack(scale + chunk.column);
    if constexpr (Gate != NormGate::none) values.gates = chunk.read_pack(gate + chunk.offset);
    return values;
  }

  template <class Row>
  __device__ __forceinline__ void operator()(Row& row) const {
    const float factor = factor_of(row);
    row.for_each([&](const auto& chunk, Values values) {
      if constexpr (Gate != NormGate::none) values.weights = chunk.read_pack(scale + chunk.column);
      CONFORMANCE_UNROLL
      for (int i = 0; i < vector_width; ++i) {
        if (chunk.has(i))
          values.items[i] = result(values.items[i], factor, values.weights[i], opening(values.gates[i]));
      }
      chunk.write(y + chunk.offset, round_pack<T>(values.items));
    });
  }
};

/// A few short rows, where only latency counts: a block each, with a thread per element. Every warp forms the
/// whole sum for itself.
template <class T, class S, NormGate Gate>
__global__ void few_norm_kernel(RmsNorm<T, S, Gate> norm, RowLayout layout) {
  const auto width = static_cast<int>(layout.width);
  const auto thread = static_cast<int>(threadIdx.x);
  const int column = thread < width ? thread : 0;
  const int own = static_cast<int>(blockIdx.x) * width + column;
  await_predecessor(norm.x + own, norm.scale + column, norm.y + own);

  const float value = to_float(norm.x[own]);
  const float weight = to_float(norm.scale[column]);
  const float gate = Gate == NormGate::none ? 0.0F : to_float(norm.gate[own]);
  const auto load = [&](const RowChunk<true>& chunk) { return chunk.read(norm.x + chunk.offset); };
  Row<decltype(load), true, true> row(load, {int32_limit, width, lesser(layout.threads, 32)}, blockIdx.x,
                                      thread & (layout.threads - 1), InOneBlock(nullptr));
  const float opened = norm.opening(gate);
  const float factor = norm.factor_of(row);
  if (norm.y == norm.x || norm.y == norm.gate) __syncthreads();
  if (thread < width) norm.y[own] = from_float<T>(norm.result(value, factor, weight, opened));
}

template <NormGate Gate, class T, class S>
void launch_norm(const T* x, const S* scale, const T* gate, T* y, const RowLayout& layout,
                 const CallView& call) {
  const RmsNorm<T, S, Gate> norm{
      x, scale, gate, y, 1.0F / static_cast<float>(layout.width), call.float_attribute("epsilon")};
  const bool aligned = vector_aligned(x, scale, gate, y);
  const bool are_few = layout.rows > 0 && layout.rows <= 256 && layout.width <= 256;
  if (!(are_few && aligned && layout.width % vector_width == 0))
    return launch_rows(norm, layout, aligned, call.stream());
  launch(few_norm_kernel<T, S, Gate>,
         LaunchShape{.grid = static_cast<unsigned>(layout.rows),
                     .block = static_cast<unsigned>(ceil_div(layout.width, 32) * 32),
                     .stream = call.stream(),
                     .early_start = true},
         norm, layout);
}

}  // namespace conformance::inline CONFORMANCE_BUILD
