// The launch shared by operators that reduce a row and then rewrite it.
//
// A thread takes chunks of eight elements whether or not it can load them as vectors, so the order of a sum
// depends on the width alone. It reads and writes only its own columns, so an output may lie over an input.
#pragma once

#include <algorithm>
#include <bit>

#include "device/kernels/indexing.cuh"
#include "device/kernels/warp.cuh"

namespace conformance::inline CONFORMANCE_BUILD {

inline constexpr int held_row_chunks = 2;
inline constexpr int most_row_threads = 1024;
inline constexpr int narrow_row_threads = 128;

struct Floats {
  float items[vector_width];
};

/// One to eight neighbouring columns of a row.
template <bool Vector>
struct RowChunk {
  std::int64_t column;
  /// Of its first element, in a tensor of whole rows.
  std::int64_t offset;
  int count;

  __device__ __forceinline__ bool has(int i) const { return Vector || i < count; }

  template <class T>
  __device__ __forceinline__ Floats read(const T* from) const {
    Pack<T, vector_width> pack{};
    if constexpr (Vector) pack = load_pack<vector_width>(from);
    Floats values;
    CONFORMANCE_UNROLL
    for (int i = 0; i < vector_width; ++i)
      values.items[i] = Vector ? pack[i] : has(i) ? to_float(from[i]) : 0.0F;
    return values;
  }

  template <class T>
  __device__ __forceinline__ void write(T* to, const Pack<T, vector_width>& pack) const {
    if constexpr (Vector) store_pack(to, pack);
    CONFORMANCE_UNROLL
    for (int i = 0; i < vector_width; ++i) {
      if (!Vector && has(i)) to[i] = pack.items[i];
    }
  }
};

struct RowLayout {
  std::int64_t rows;
  std::int64_t width;
  /// The threads of a row: a power of two up to a warp, or else a whole block.
  int threads;
};

/// A thread's share of a row. Up to 16,384 elements stay in registers, and the rest are loaded for each pass.
template <class Load, bool Vector, bool Fits>
class Row {
  using Index = std::conditional_t<Fits, int, std::int64_t>;

 public:
  __device__ __forceinline__ Row(Load load, const RowLayout& layout, std::int64_t row, float* partials)
      : load_(load),
        index_(row),
        start_(row * layout.width),
        width_(row < layout.rows ? static_cast<Index>(layout.width) : 0),
        threads_(layout.threads),
        first_(static_cast<int>(threadIdx.x) * vector_width),
        partials_(partials) {
    if (column(0) >= width_) return;
    // An absent chunk repeats the first, since with a branch between them one load would wait for the other.
    CONFORMANCE_UNROLL
    for (int k = 0; k < held_row_chunks; ++k) held_[k] = load(chunk(column(k) < width_ ? k : 0));
  }

  /// The same row with `change` applied to each value, which is done only once for those that are held.
  template <class Change>
  __device__ __forceinline__ auto changed(Change change) const {
    const auto apply = [=](Floats values) {
      CONFORMANCE_UNROLL
      for (float& value : values.items) value = change(value);
      return values;
    };
    const auto load = [apply, earlier = load_](const RowChunk<Vector>& own) { return apply(earlier(own)); };
    return Row<decltype(load), Vector, Fits>(load, *this, apply);
  }

  __device__ __forceinline__ std::int64_t index() const { return index_; }
  __device__ __forceinline__ bool is_first_thread() const { return first_ == 0 && width_ > 0; }

  /// Calls `visit(chunk, values)`.
  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
    CONFORMANCE_UNROLL
    for (int k = 0; k < held_row_chunks; ++k) {
      if (column(k) < width_) visit(chunk(k), held_[k]);
    }
    for (Index k = held_row_chunks; !Fits && column(k) < width_; ++k) visit(chunk(k), load_(chunk(k)));
  }

  // Every thread of the block must call these, and each gets its row's result.
  template <class Term>
  __device__ __forceinline__ float sum(Term term) {
    return reduce(
        0.0F, term, [](float a, float b) { return __fadd_rn(a, b); },
        [](float own) { return sum_over_lanes(own); });
  }
  /// It ignores NaN.
  template <class Term>
  __device__ __forceinline__ float maximum(Term term) {
    return reduce(
        -INFINITY, term, [](float a, float b) { return fmaxf(a, b); },
        [](float own) { return warp_max(own); });
  }

 private:
  template <class, bool, bool>
  friend class Row;

  template <class Earlier, class Apply>
  __device__ __forceinline__ Row(Load load, const Earlier& row, Apply apply)
      : load_(load),
        index_(row.index_),
        start_(row.start_),
        width_(row.width_),
        threads_(row.threads_),
        first_(row.first_),
        partials_(row.partials_) {
    CONFORMANCE_UNROLL
    for (int k = 0; k < held_row_chunks; ++k) {
      if (column(k) < width_) held_[k] = apply(row.held_[k]);
    }
  }

  __device__ __forceinline__ Index column(Index k) const { return first_ + k * threads_ * vector_width; }
  __device__ __forceinline__ RowChunk<Vector> chunk(Index k) const {
    return {column(k), start_ + column(k), static_cast<int>(lesser<Index>(width_ - column(k), vector_width))};
  }

  template <class Term, class Join, class OverWarp>
  __device__ __forceinline__ float reduce(float neutral, Term term, Join join, OverWarp over_warp) {
    float total = neutral;
    for_each([&](const RowChunk<Vector>& own, const Floats& values) {
      CONFORMANCE_UNROLL
      for (int i = 0; i < vector_width; ++i) {
        if (own.has(i)) total = join(total, term(values.items[i]));
      }
    });
    if (threads_ <= 32) {
      CONFORMANCE_UNROLL
      for (int step = 16; step > 0; step /= 2) {
        if (step < threads_) total = join(total, __shfl_xor_sync(full_warp, total, step));
      }
      return total;
    }
    total = over_warp(total);
    // Each reduction has its own part of shared memory, so one barrier is enough.
    float* const partials = partials_;
    partials_ += 32;
    const int lane = static_cast<int>(threadIdx.x % 32);
    if (lane == 0) partials[threadIdx.x / 32] = total;
    __syncthreads();
    return over_warp(lane < threads_ / 32 ? partials[lane] : neutral);
  }

  Load load_;
  std::int64_t index_;
  std::int64_t start_;
  Index width_;
  int threads_;
  int first_;
  float* partials_;
  Floats held_[held_row_chunks];
};

/// `body.load(chunk)` gives a chunk's values, and `body(row)` makes up to two reductions and the outputs.
template <class Body, bool Vector, bool Fits>
__global__ void __launch_bounds__(most_row_threads)
    row_kernel(Body body, RowLayout layout, std::int64_t first_row) {
  CONFORMANCE_SHARED(float, partials, 64);
  await_predecessor();
  const auto load = [&](const RowChunk<Vector>& chunk) { return body.load(chunk); };
  Row<decltype(load), Vector, Fits> row(
      load, layout, first_row + std::int64_t{blockIdx.x} * blockDim.y + threadIdx.y, partials);
  body(row);
}

/// Of a tensor whose last axis is the row. Rejects one without.
inline RowLayout row_layout(const TensorView& x) {
  require(x.rank() > 0 && x.extent(-1) > 0, "X needs a last axis that is not empty");
  const std::int64_t wanted = ceil_div(x.extent(-1), std::int64_t{vector_width} * held_row_chunks);
  const std::int64_t threads =
      wanted <= 32 ? static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(wanted)))
                   : std::min<std::int64_t>(ceil_div(wanted, 32) * 32, most_row_threads);
  return {x.size() / x.extent(-1), x.extent(-1), static_cast<int>(threads)};
}

template <class Body>
void launch_rows(const Body& body, const RowLayout& layout, bool aligned, void* stream) {
  const bool fits = layout.width <= std::int64_t{layout.threads} * vector_width * held_row_chunks;
  const auto with_vectors = fits ? row_kernel<Body, true, true> : row_kernel<Body, true, false>;
  const std::int64_t per_block =
      layout.threads > 32 ? 1
                          : (layout.rows * layout.threads <= 4096 ? 32 : narrow_row_threads) / layout.threads;
  for (std::int64_t first = 0; first < layout.rows; first += per_block * int32_limit) {
    launch(aligned && layout.width % vector_width == 0 ? with_vectors : row_kernel<Body, false, false>,
           LaunchShape{
               .grid = static_cast<unsigned>(std::min(ceil_div(layout.rows - first, per_block), int32_limit)),
               .block = dim3(static_cast<unsigned>(layout.threads), static_cast<unsigned>(per_block)),
               .stream = stream,
               .early_start = true},
           body, layout, first);
  }
}

}  // namespace conformance::inline CONFORMANCE_BUILD
