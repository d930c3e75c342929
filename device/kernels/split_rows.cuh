// A few long rows, spread over all multiprocessors. A body with two reductions is launched three times, and
// gives the bits that it gives in row_kernel.cuh.
#pragma once

#include "device/kernels/row_kernel.cuh"

namespace conformance::inline CONFORMANCE_BUILD {

/// With more, a block for each keeps most multiprocessors busy, and rereads its row from the cache.
inline constexpr std::int64_t most_split_rows = 96;
inline constexpr int split_row_threads = 256;
inline constexpr int split_row_reductions = 2;

/// The launch `Pass` reads the reductions before it from the workspace, and leaves each warp's part of its
/// own.
template <int Pass>
class AcrossLaunches {
 public:
  static constexpr bool writes = Pass == split_row_reductions;

  __device__ __forceinline__ AcrossLaunches(float* partials, int warps, int own_warp)
      : partials_(partials), warps_(warps), own_warp_(own_warp) {}

  template <class Kind, class OfRound>
  __device__ __forceinline__ float reduce(int /*threads*/, std::int64_t /*rounds*/, OfRound of_round) {
    const int number = done_++;
    float* const partials = partials_ + std::ptrdiff_t{number} * warps_;
    const int lane = static_cast<int>(threadIdx.x % 32);
    if (number == Pass) {
      const float own = Kind::over_warp(of_round(0));
      if (lane == 0) partials[own_warp_] = own;
    }
    if (number >= Pass) return Kind::neutral;
    float total = partials[lane];
    for (int warp = lane + 32; warp < warps_; warp += 32) total = Kind::join(total, partials[warp]);
    return Kind::over_warp(total);
  }

 private:
  float* partials_;
  int warps_;
  int own_warp_;
  int done_ = 0;
};

/// A thread takes one round of what a thread of `row_kernel` does.
template <class Body, int Pass>
__global__ void __launch_bounds__(split_row_threads)
    split_row_kernel(Body body, RowLayout layout, float* partials) {
  const auto thread = static_cast<int>(flat_index());
  const auto warps = static_cast<int>(gridDim.x * split_row_threads / 32);
  const AcrossLaunches<Pass> meeting(partials + std::ptrdiff_t{split_row_reductions} * warps * blockIdx.y,
                                     warps, thread / 32);
  await_predecessor();
  const auto load = [&](const RowChunk<true>& chunk) { return body.load(chunk); };
  const int first_chunk =
      thread / most_row_threads * most_row_threads * held_row_chunks + thread % most_row_threads;
  Row<decltype(load), true, true, AcrossLaunches<Pass>> row(load, layout, blockIdx.y, first_chunk, meeting);
  body(row);
}

/// Of the workspace. Zero if the rows are not to be split.
inline std::size_t split_row_bytes(const RowLayout& layout) {
  const bool is_long =
      layout.width > row_round && layout.width < int32_limit / 2 && layout.width % vector_width == 0;
  if (!is_long || layout.rows > most_split_rows) return 0;
  const std::int64_t warps = ceil_div(layout.width, row_round) * most_row_threads / 32;
  return sizeof(float) * static_cast<std::size_t>(split_row_reductions * warps * layout.rows);
}

template <class Body>
void launch_long_rows(const Body& body, const RowLayout& layout, bool aligned, const CallView& call) {
  if (!aligned || split_row_bytes(layout) == 0) return launch_rows(body, layout, aligned, call.stream());
  const std::int64_t blocks = ceil_div(layout.width, row_round) * most_row_threads / split_row_threads;
  const LaunchShape shape{.grid = dim3(static_cast<unsigned>(blocks), static_cast<unsigned>(layout.rows)),
                          .block = split_row_threads,
                          .stream = call.stream(),
                          .early_start = true};
  for (const auto kernel : {split_row_kernel<Body, 0>, split_row_kernel<Body, 1>, split_row_kernel<Body, 2>})
    launch(kernel, shape, body, layout, call.workspace<float>());
}

}  // namespace conformance::inline CONFORMANCE_BUILD
