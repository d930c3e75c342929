// Takes a state through its chunks. A warp keeps 16 of its columns in registers and works on transposes
// throughout, so that each result is already the left factor of the next product.
#pragma once

#include "device/tensor_core/chunk.cuh"
#include "device/tensor_core/group_products.cuh"

namespace conformance::inline CONFORMANCE_BUILD::tensor_core {

inline constexpr int scan_columns = chunk_threads / 32 * 16;

template <class T>
class ChunkScan {
  using Heads = Tile<most_key_size>;
  using Square = Tile<chunk_tokens>;
  /// Columns of the state by tokens.
  using ByToken = Sums<chunk_tokens>;

  struct Stage {
    std::uint8_t keys[Heads::bytes], queries[Heads::bytes];
    std::uint8_t values[Square::bytes], solve[Square::bytes], scores[Square::bytes];
    ChunkDecays decays;
    std::uint8_t padding[tile_alignment - sizeof(ChunkDecays)];
  };

 public:
  static constexpr std::size_t shared_bytes = tile_alignment + 2 * sizeof(Stage);

  __device__ __forceinline__ explicit ChunkScan(const ChunkedRule<T>& p)
      : p_(p),
        plane_(blockIdx.x),
        block_column_(static_cast<int>(blockIdx.y) * scan_columns),
        warp_column_(static_cast<int>(threadIdx.x / 32 * 16)) {}

  __device__ __forceinline__ void run() {
    await_predecessor();
    bool is_unfit = false;
    for (int chunk = static_cast<int>(threadIdx.x); chunk < p_.chunk_count; chunk += chunk_threads)
      is_unfit = is_unfit || p_.is_unfit[std::int64_t{plane_} * p_.chunk_count + chunk];
    is_unfit = __syncthreads_or(is_unfit ? 1 : 0) != 0;
    if (threadIdx.x == 0 && blockIdx.y == 0) p_.is_left[plane_] = is_unfit;
    if (is_unfit) return;

    start_stage(0);
    if (p_.past.data != nullptr) {
      visit_state(p_.past, [](float& item, const auto* element, bool exists) {
        const float loaded = to_float(*element);
        item = exists ? loaded : 0;
      });
    }
    CONFORMANCE_KEEP_LOOP
    for (int chunk = 0; chunk < p_.chunk_count; ++chunk) {
      await_copies<0, true>();
      advance(chunk);
    }
    visit_state(p_.present, []<class S>(float item, S* element, bool exists) {
      if (exists) *element = from_float<S>(item);
    });
  }

 private:
  static __device__ __forceinline__ Stage& stage_of(int chunk) {
    return reinterpret_cast<Stage*>(tile_memory())[chunk % 2];
  }

  /// Calls `visit(item, element, exists)`. So that loads need no branch, an item of the padding gets some
  /// element of the block's own columns.
  template <class Visit>
  __device__ __forceinline__ void visit_state(const Mixed<T>& states, Visit visit) {
    const int rows = p_.sizes.key_size;
    const int columns = p_.sizes.value_size;
    const auto visit_as = [&](auto* all) {
      auto* const own = all + std::int64_t{plane_} * rows * columns;
      state_.for_each([&](float& item, int half, int row) {
        const int column = block_column_ + warp_column_ + ByToken::row(half);
        visit(item, own + (lesser(row, rows - 1) * columns + lesser(column, columns - 1)),
              row < rows && column < columns);
      });
    };
    states.is_wide ? visit_as(static_cast<float*>(states.data)) : visit_as(static_cast<T*>(states.data));
  }

  __device__ __forceinline__ void start_stage(int index) const {
    const Stage& stage = stage_of(index);
    const auto at = p_.place(plane_, index);
    const Chunk<T>& chunk = p_.chunks[std::int64_t{plane_} * p_.chunk_count + index];
    const auto start_square = [](const void* to, const T* from) {
      Square{shared_address(to)}.start_loading<chunk_threads>(from, chunk_tokens, chunk_tokens, chunk_tokens);
    };
    p_.start_loading({shared_address(stage.keys)}, p_.key, p_.sizes.key_heads, at);
    p_.start_loading({shared_address(stage.queries)}, p_.query, p_.sizes.query_heads, at);
    Square{shared_address(stage.values)}.start_loading<chunk_threads>(
        p_.value + p_.value_offset(at, 0) + block_column_,
        std::int64_t{p_.sizes.value_heads} * p_.sizes.value_size, at.count,
        p_.sizes.value_size - block_column_);
    if (p_.beta != nullptr) start_square(stage.solve, chunk.solve);
    start_square(stage.scores, chunk.scores);
    if (const unsigned offset = threadIdx.x * 16; offset < sizeof(ChunkDecays))
      start_copy(shared_address(&stage.decays) + offset,
                 reinterpret_cast<const char*>(&chunk.decays) + offset);
    end_copies();
  }

  __device__ __forceinline__ void advance(int chunk) {
    const Stage& stage = stage_of(chunk);
    const Heads keys{shared_address(stage.keys)};
    const ChunkDecays& decays = stage.decays;
    Factor<most_key_size> state = state_.rounded<T>();

    ByToken outputs;
    add_dots_together<T>(outputs, state, Heads{shared_address(stage.queries)}, [&] {
      if (chunk + 1 < p_.chunk_count) start_stage(chunk + 1);
    });
    const auto decay_outputs = [&] {
      outputs.for_each([&](float& output, int, int token) { output *= decays.since_start[token]; });
    };
    ByToken changes;
    p_.beta != nullptr ? add_dots_together<T>(changes, state, keys, decay_outputs) : decay_outputs();
    CONFORMANCE_UNROLL
    for (int first = 0; first < chunk_tokens / 2; first += 8) {
      const Fragment values = Square{shared_address(stage.values)}.across<true>(2 * first, warp_column_);
      CONFORMANCE_UNROLL
      for (int i = 0; i < 8; ++i) {
        float& change = changes.items[first + i];
        change = element_of<T>(values.pairs[i / 2], i % 2) -
                 decays.since_start[ByToken::column(first + i)] * change;
      }
    }
    if (p_.beta != nullptr) {
      Factor<chunk_tokens> errors = changes.rounded<T>();
      changes = {};
      add_dots_together<T>(changes, errors, Square{shared_address(stage.solve)});
    }

    Factor<chunk_tokens> rounded = changes.rounded<T>();
    add_dots_together<T>(outputs, rounded, Square{shared_address(stage.scores)}, [&] {
      changes.for_each([&](float& change, int, int token) { change *= decays.until_end[token]; });
      const float decay = decays.since_start[chunk_tokens - 1];
      state_.for_each([&](float& item, int, int) { item *= decay; });
    });
    rounded = changes.rounded<T>();
    add_rows_together<T>(state_, rounded, keys, [&] { store(outputs, chunk); });
  }

  __device__ __forceinline__ void store(const ByToken& outputs, int chunk) const {
    const auto at = p_.place(plane_, chunk);
    const int first_column = block_column_ + warp_column_;
    const std::int64_t pitch = std::int64_t{p_.sizes.value_heads} * p_.sizes.value_size;
    T* const own = p_.output + p_.value_offset(at, ByToken::row(0)) + first_column + ByToken::column(0);
    CONFORMANCE_UNROLL
    for (int i = 0; i < chunk_tokens / 2; i += 2) {
      std::uint32_t pair =
          rounded_pair<T>(outputs.items[i] * p_.sizes.scale, outputs.items[i + 1] * p_.sizes.scale);
      CONFORMANCE_PTX("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
      const int token = i / 4 * 8;
      const int column = i / 2 % 2 * 8;
      if (token + ByToken::row(0) < at.count && first_column + column < p_.sizes.value_size)
        *reinterpret_cast<std::uint32_t*>(own + token * pitch + column) = pair;
    }
  }

  const ChunkedRule<T>& p_;
  unsigned plane_;
  int block_column_;
  int warp_column_;
  Sums<most_key_size> state_;
};

template <class T>
__global__ void __launch_bounds__(chunk_threads) scan_chunks_kernel(const ChunkedRule<T> problem) {
  ChunkScan<T>(problem).run();
}

}  // namespace conformance::inline CONFORMANCE_BUILD::tensor_core
