// The launch shared by operators whose outputs depend on one element of each input.
#pragma once

#include <algorithm>
#include <conformance/kernel.cuh>

#include "device/kernels/indexing.cuh"

namespace conformance::inline CONFORMANCE_BUILD {

inline constexpr int elementwise_threads = 128;
/// The gate contracts' limit on elements.
inline constexpr std::int64_t elementwise_limit = 256 * int32_limit;

/// A thread issues the loads of all its packs before it stores any, to keep enough bytes in flight. `load`
/// calls `await_predecessor` itself, after its index arithmetic, so that only the loads have to wait.
template <int Width, int Depth, class Body>
__global__ void __launch_bounds__(elementwise_threads)
    elementwise_kernel(Body body, std::int64_t first, std::int64_t end) {
  const std::int64_t stride = std::int64_t{blockDim.x} * Width;
  const std::int64_t index = first + blockIdx.x * stride * Depth + std::int64_t{threadIdx.x} * Width;
  const bool whole = index + (Depth - 1) * stride + Width <= end;
  if (whole) {
    typename Body::template Operands<Width> operands[Depth];
    CONFORMANCE_UNROLL
    for (int k = 0; k < Depth; ++k) operands[k] = body.template load<Width>(index + k * stride);
    CONFORMANCE_UNROLL
    for (int k = 0; k < Depth; ++k) body.finish(index + k * stride, operands[k]);
  } else if constexpr (Width * Depth > 1) {
    for (std::int64_t pack = index; pack < end; pack += stride) {
      for (std::int64_t i = pack; i < pack + Width && i < end; ++i) body.finish(i, body.template load<1>(i));
    }
  }
}

/// Runs `body.finish(index, body.load<Width>(index))` over `count` elements, in packs if `vectorisable`.
template <int Width = vector_width, int Depth = 2, class Body>
void launch_elementwise(const Body& body, std::int64_t count, bool vectorisable, void* stream) {
  // A small tensor finishes sooner on many multiprocessors, and a tiny one with one element per thread.
  const bool tiny = count < 2048;
  const bool small = count < 1 << 20;
  const bool vectorise = vectorisable && !tiny;
  const unsigned threads = tiny ? 32 : vectorise && small ? 64 : elementwise_threads;
  const std::int64_t per_block = std::int64_t{threads} * (vectorise ? Width * Depth : 1);
  for (std::int64_t first = 0; first < count; first += per_block * int32_limit) {
    const auto blocks = static_cast<unsigned>(std::min(ceil_div(count - first, per_block), int32_limit));
    launch(vectorise ? elementwise_kernel<Width, Depth, Body> : elementwise_kernel<1, 1, Body>,
           LaunchShape{.grid = blocks, .block = threads, .stream = stream, .early_start = true}, body, first,
           count);
  }
}

}  // namespace conformance::inline CONFORMANCE_BUILD
