// The launch shared by operators that reduce a row and then rewrite it.
//
// A thread takes chunks of eight elements whether or not it can load them as vectors, so the order of a sum
// depends on the width alone, never on type, alignment or batch. It reads and writes only its own columns, so
// an output may lie over an input.
#pragma once

#include <algorithm>
#include <bit>

#include "device/kernels/indexing.cuh"
#include "device/kernels/warp.cuh"

namespace conformance::inline CONFORMANCE_BUILD {

inline constexpr int held_row_chunks = 2;
inline constexpr int most_row_threads = 1024;
/// The elements that a whole block holds at once.
inline constexpr int row_round = most_row_threads * held_row_chunks * vector_width;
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
  __device__ __forceinline__ Pack<T, vector_width> read_pack(const T* from) const {
    if constexpr (Vector) return load_pack<vector_width>(from);
    Pack<T, vector_width> pack{};
    CONFORMANCE_UNROLL
    for (int i = 0; i < vector_width; ++i) {
      if (has(i)) pack.items[i] = from[i];
    }
    return pack;
  }

  template <class T>
  __device__ __forceinline__ Floats read(const T* from) const {
    const Pack<T, vector_width> pack = read_pack(from);
    Floats values;
    CONFORMANCE_UNROLL
    for (int i = 0; i < vector_width; ++i) values.items[i] = pack[i];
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

struct RowSum {
  static constexpr float neutral = 0.0F;
  static __device__ __forceinline__ float join(float a, float b) { return __fadd_rn(a, b); }
  static __device__ __forceinline__ float over_warp(float own) { return sum_over_lanes(own); }
};

struct RowMaximum {
  static constexpr float neutral = -INFINITY;
  static __device__ __forceinline__ float join(float a, float b) { return fmaxf(a, b); }
  static __device__ __forceinline__ float over_warp(float own) { return warp_max(own); }
};

/// How the threads of a row combine their totals, if they are all in one block.
class InOneBlock {
 public:
  static constexpr bool writes = true;

  __device__ __forceinline__ explicit InOneBlock(float* partials) : partials_(partials) {}

  /// `of_round(r)` is this thread's total of the chunks that it has in the row's r-th 16,384 elements.
  template <class Kind, class OfRound>
  __device__ __forceinline__ float reduce(int threads, std::int64_t rounds, OfRound of_round) {
    float total = of_round(0);
    if (threads <= 32) {
      CONFORMANCE_UNROLL
      for (int step = 16; step > 0; step /= 2) {
        if (step < threads) total = Kind::join(total, __shfl_xor_sync(full_warp, total, step));
      }
      return total;
    }
    total = Kind::over_warp(total);
    for (std::int64_t round = 1; round < rounds; ++round)
      total = Kind::join(total, Kind::over_warp(of_round(round)));
    // Each reduction has its own part of shared memory, so one barrier is enough.
    float* const partials = partials_;
    partials_ += 32;
    const int lane = static_cast<int>(threadIdx.x % 32);
    if (lane == 0) partials[threadIdx.x / 32] = total;
    __syncthreads();
    return Kind::over_warp(lane < threads / 32 ? partials[lane] : Kind::neutral);
  }

 private:
  float* partials_;
};

/// A thread's share of a row: two chunks that stay in registers, and unless it `Fits` two more of every
/// further 16,384 elements, which are loaded for each pass. `Load` gives Floats, or a class that is derived
/// from that.
template <class Load, bool Vector, bool Fits, class Meeting = InOneBlock>
class Row {
  using Index = std::conditional_t<Fits, int, std::int64_t>;
  using Values = std::invoke_result_t<Load, RowChunk<Vector>>;

 public:
  __device__ __forceinline__ Row(Load load, const RowLayout& layout, std::int64_t row, int first_chunk,
                                 Meeting meeting)
      : load_(load),
        index_(row),
        start_(row * layout.width),
        width_(row < layout.rows ? static_cast<Index>(layout.width) : 0),
        threads_(layout.threads),
        first_(first_chunk * vector_width),
        meeting_(meeting) {
    if (column(0) < width_) load_round(0, held_);
  }

  /// The same row with `change` applied to each value, which is done only once for those that are held.
  template <class Change>
  __device__ __forceinline__ auto changed(Change change) const {
    const auto apply = [=](Values values) {
      CONFORMANCE_UNROLL
      for (float& value : values.items) value = change(value);
      return values;
    };
    const auto load = [apply, earlier = load_](const RowChunk<Vector>& own) { return apply(earlier(own)); };
    return Row<decltype(load), Vector, Fits, Meeting>(load, *this, apply);
  }

  __device__ __forceinline__ std::int64_t index() const { return index_; }
  __device__ __forceinline__ bool is_first_thread() const {
    return Meeting::writes && first_ == 0 && width_ > 0;
  }

  /// Calls `visit(chunk, values)`, to write the outputs.
  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
    if constexpr (Meeting::writes) {
      visit_round(0, visit);
      for (Index round = 1; round < rounds(); ++round) visit_round(round, visit);
    }
  }

  // Every thread of the block must call these, and each gets its row's result.
  template <class Term>
  __device__ __forceinline__ float sum(Term term) {
    return reduce<RowSum>([=](float total, float value) { return __fadd_rn(total, term(value)); });
  }
  __device__ __forceinline__ float sum_of_squares() {
    return reduce<RowSum>([](float total, float value) { return __fmaf_rn(value, value, total); });
  }
  /// It ignores NaN.
  template <class Term>
  __device__ __forceinline__ float maximum(Term term) {
    return reduce<RowMaximum>([=](float total, float value) { return fmaxf(total, term(value)); });
  }

 private:
  template <class, bool, bool, class>
  friend class Row;

  template <class Earlier, class Apply>
  __device__ __forceinline__ Row(Load load, const Earlier& row, Apply apply)
      : load_(load),
        index_(row.index_),
        start_(row.start_),
        width_(row.width_),
        threads_(row.threads_),
        first_(row.first_),
        meeting_(row.meeting_) {
    CONFORMANCE_UNROLL
    for (int k = 0; k < held_row_chunks; ++k) {
      if (column(k) < width_) held_[k] = apply(row.held_[k]);
    }
  }

  __device__ __forceinline__ Index rounds() const {
    return Fits ? 1 : static_cast<Index>(ceil_div(width_, row_round));
  }
  __device__ __forceinline__ Index column(Index k) const { return first_ + k * threads_ * vector_width; }
  __device__ __forceinline__ RowChunk<Vector> chunk(Index k) const {
    return {column(k), start_ + column(k), static_cast<int>(lesser<Index>(width_ - column(k), vector_width))};
  }

  /// An absent chunk repeats the first, since with a branch between them one load would wait for the other.
  __device__ __forceinline__ void load_round(Index first, Values* values) const {
    CONFORMANCE_UNROLL
    for (int k = 0; k < held_row_chunks; ++k)
      values[k] = load_(chunk(column(first + k) < width_ ? first + k : first));
  }

  template <class Visit>
  __device__ __forceinline__ void visit_round(Index round, Visit visit) const {
    const Index first = round * held_row_chunks;
    const auto visit_all = [&](const Values* values) {
      CONFORMANCE_UNROLL
      for (int k = 0; k < held_row_chunks; ++k) {
        if (column(first + k) < width_) visit(chunk(first + k), values[k]);
      }
    };
    if (round == 0) return visit_all(held_);
    if (column(first) >= width_) return;
    Values loaded[held_row_chunks];
    load_round(first, loaded);
    visit_all(loaded);
  }

  template <class Kind, class Add>
  __device__ __forceinline__ float reduce(Add add) {
    return meeting_.template reduce<Kind>(threads_, rounds(), [&](std::int64_t round) {
      float total = Kind::neutral;
      visit_round(static_cast<Index>(round), [&](const RowChunk<Vector>& own, const Floats& values) {
        CONFORMANCE_UNROLL
        for (int i = 0; i < vector_width; ++i) {
          if (own.has(i)) total = add(total, values.items[i]);
        }
      });
      return total;
    });
  }

  Load load_;
  std::int64_t index_;
  std::int64_t start_;
  Index width_;
  int threads_;
  int first_;
  Meeting meeting_;
  Values held_[held_row_chunks];
};

/// `body.load(chunk)` gives a chunk's values, and `body(row)` makes up to two reductions and the outputs.
template <class Body, bool Vector, bool Fits>
__global__ void __launch_bounds__(most_row_threads)
    row_kernel(Body body, RowLayout layout, std::int64_t first_row) {
  CONFORMANCE_SHARED(float, partials, 64);
  await_predecessor();
  const auto load = [&](const RowChunk<Vector>& chunk) { return body.load(chunk); };
  Row<decltype(load), Vector, Fits> row(load, layout,
                                        first_row + std::int64_t{blockIdx.x} * blockDim.y + threadIdx.y,
                                        static_cast<int>(threadIdx.x), InOneBlock(partials));
  body(row);
}

inline RowLayout row_layout(std::int64_t rows, std::int64_t width) {
  const std::int64_t wanted = ceil_div(width, std::int64_t{vector_width} * held_row_chunks);
  const std::int64_t threads =
      wanted <= 32 ? static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(wanted)))
                   : std::min<std::int64_t>(ceil_div(wanted, 32) * 32, most_row_threads);
  return {rows, width, static_cast<int>(threads)};
}

/// Of a tensor whose last axis is the row. Rejects one without.
inline RowLayout row_layout(const TensorView& x) {
  require(x.rank() > 0 && x.extent(-1) > 0, "X needs a last axis that is not empty");
  return row_layout(x.size() / x.extent(-1), x.extent(-1));
}

template <class Body>
void launch_rows(const Body& body, const RowLayout& layout, bool aligned, void* stream) {
  const bool fits = layout.width <= row_round;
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
