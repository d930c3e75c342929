// The launch shared by operators whose outputs depend on one element of each input.
#pragma once

#include <algorithm>
#include <conformance/kernel.cuh>

namespace conformance::inline CONFORMANCE_BUILD {

inline constexpr int vector_width = 8;
inline constexpr std::int64_t int32_limit = 0x7FFFFFFF;
inline constexpr unsigned full_warp = 0xFFFFFFFFU;
inline constexpr int elementwise_threads = 256;
/// One element per thread of the largest grid.
inline constexpr std::int64_t elementwise_limit = elementwise_threads * int32_limit;

__host__ __device__ constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) {
  return (a + b - 1) / b;
}

template <int Width, class Body>
__global__ void __launch_bounds__(elementwise_threads)
    elementwise_kernel(Body body, std::int64_t first, std::int64_t end) {
  const std::int64_t index = first + (std::int64_t{blockIdx.x} * elementwise_threads + threadIdx.x) * Width;
  await_predecessor();
  if (index + Width <= end) {
    body.template apply<Width>(index);
  } else {
    for (std::int64_t tail = index; tail < end; ++tail) body.template apply<1>(tail);
  }
}

/// Runs `body.apply<Width>(index)` over `count` elements, `vector_width` at a time if `vectorisable`.
template <class Body>
void launch_elementwise(const Body& body, std::int64_t count, bool vectorisable, void* stream) {
  // A small tensor finishes sooner with one element per thread than with a few busy threads.
  constexpr std::int64_t smallest_vectorised = 2048;
  const bool vectorise = vectorisable && count >= smallest_vectorised;
  const std::int64_t per_block = std::int64_t{elementwise_threads} * (vectorise ? vector_width : 1);
  for (std::int64_t first = 0; first < count; first += per_block * int32_limit) {
    const auto blocks = static_cast<unsigned>(std::min(ceil_div(count - first, per_block), int32_limit));
    launch(vectorise ? elementwise_kernel<vector_width, Body> : elementwise_kernel<1, Body>,
           {.grid = blocks, .block = elementwise_threads, .stream = stream, .early_start = true}, body, first,
           count);
  }
}

}  // namespace conformance::inline CONFORMANCE_BUILD
