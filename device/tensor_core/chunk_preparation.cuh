// Makes every Chunk of a call at once, a block for each.
#pragma once

#include "device/kernels/warp.cuh"
#include "device/tensor_core/chunk.cuh"

namespace conformance::inline CONFORMANCE_BUILD::tensor_core {

template <class T>
class ChunkPreparation {
  using Heads = Tile<most_key_size>;
  using Square = Sums<chunk_tokens>;

  struct Shared {
    std::uint8_t keys[Heads::bytes];
    /// The queries, and later A.
    float system[chunk_tokens][chunk_tokens + 4];
    /// Each running sum in two parts, since their differences cancel.
    Pack<float, 2> decay_sums[chunk_tokens];
    float betas[chunk_tokens];
  };

 public:
  static constexpr std::size_t shared_bytes = tile_alignment + sizeof(Shared);

  __device__ __forceinline__ explicit ChunkPreparation(const ChunkedRule<T>& p)
      : p_(p),
        shared_(*reinterpret_cast<Shared*>(tile_memory())),
        plane_(blockIdx.x % (gridDim.x / p.chunk_count)),
        index_(static_cast<int>(blockIdx.x / (gridDim.x / p.chunk_count))),
        at_(p.place(plane_, index_)),
        chunk_(p.chunks[std::int64_t{plane_} * p.chunk_count + index_]) {}

  __device__ __forceinline__ void run() {
    const Heads keys{shared_address(shared_.keys)};
    const Heads queries{shared_address(shared_.system)};
    await_predecessor();
    p_.start_loading(keys, p_.key, p_.sizes.key_heads, at_);
    p_.start_loading(queries, p_.query, p_.sizes.query_heads, at_);
    end_copies();
    if (threadIdx.x < 32) sum_decays();
    if (threadIdx.x >= 32) look_at_values();
    await_copies<0>();

    Square scores = decayed_dots(queries, keys);
    const Factor<chunk_tokens> rounded = scores.rounded<T>();
    CONFORMANCE_UNROLL
    for (int i = 0; i < chunk_tokens / 2; i += 2) {
      const std::uint32_t pair = rounded.parts[i / 8].pairs[i / 2 % 4];
      demand_finite(element_of<T>(pair, 0) + element_of<T>(pair, 1));
      *reinterpret_cast<std::uint32_t*>(&chunk_.scores[row(i / 2 % 2) * chunk_tokens + Square::column(i)]) =
          pair;
    }
    if (p_.beta != nullptr) {
      Square overlaps = decayed_dots(keys, keys);
      __syncthreads();
      overlaps.for_each([&](float overlap, int half, int column) {
        shared_.system[row(half)][column] = shared_.betas[row(half)] * overlap;
      });
      __syncthreads();
      if (threadIdx.x < chunk_tokens) solve_column(static_cast<int>(threadIdx.x));
    }
    const bool is_unfit = __syncthreads_or(is_fit_ ? 0 : 1) != 0;
    if (threadIdx.x == 0) p_.is_unfit[&chunk_ - p_.chunks] = is_unfit;
  }

 private:
  static __device__ __forceinline__ int row(int half) {
    return static_cast<int>(threadIdx.x / 32 * 16) + Square::row(half);
  }

  /// A product of matrices would take a NaN or an infinity to the chunk's earlier tokens.
  __device__ __forceinline__ void demand_finite(float value) { is_fit_ = is_fit_ && isfinite(value); }

  __device__ __forceinline__ void look_at_values() {
    constexpr int pieces = 16;
    const auto own = static_cast<int>(threadIdx.x) - 32;
    for (int column = own % pieces * 8; column < p_.sizes.value_size; column += pieces * 8) {
      float sum = 0;
      CONFORMANCE_UNROLL
      for (int first = 0; first < chunk_tokens; first += (chunk_threads - 32) / pieces) {
        const int token = lesser(first + own / pieces, at_.count - 1);
        const Pack<T, 8> values = load_pack<8>(p_.value + p_.value_offset(at_, token) + column);
        CONFORMANCE_UNROLL
        for (int i = 0; i < 8; ++i) sum += values[i];
      }
      demand_finite(sum);
    }
  }

  /// By a warp, with two tokens to a lane.
  __device__ __forceinline__ void sum_decays() {
    double sums[2] = {};
    CONFORMANCE_UNROLL
    for (int i = 0; i < 2; ++i) {
      const int token = 2 * static_cast<int>(lane()) + i;
      const std::int64_t of_token = at_.first_token + token;
      const std::int64_t of_head = of_token * p_.sizes.value_heads + at_.head;
      const bool exists = token < at_.count;
      const float decay = exists && p_.decay.data != nullptr ? p_.decay[of_head] : 0;
      is_fit_ = is_fit_ && decay <= 0;
      // Its exponential is zero in float32 either way.
      sums[i] = sums[0] + fmaxf(decay, -128);
      shared_.betas[token] =
          exists && p_.beta != nullptr ? to_float(p_.beta[p_.sizes.beta_per_head ? of_head : of_token]) : 0;
    }
    for (unsigned step = 1; step < 32; step *= 2) {
      const double earlier = __shfl_up_sync(full_warp, sums[1], step);
      for (double& sum : sums) sum += lane() >= step ? earlier : 0;
    }
    const double total = __shfl_sync(full_warp, sums[1], 31);
    CONFORMANCE_UNROLL
    for (unsigned i = 0; i < 2; ++i) {
      const auto high = static_cast<float>(sums[i]);
      shared_.decay_sums[2 * lane() + i] = {{high, static_cast<float>(sums[i] - high)}};
      chunk_.decays.since_start[2 * lane() + i] = expf(high);
      chunk_.decays.until_end[2 * lane() + i] = expf(static_cast<float>(total - sums[i]));
    }
  }

  /// This warp's rows of `left` times the keys up to each, decayed from those to it.
  __device__ __forceinline__ Square decayed_dots(Heads left, Heads keys) {
    Factor<most_key_size> factor{};
    CONFORMANCE_UNROLL
    for (int k = 0; k < most_key_size / 16; ++k)
      factor.parts[k] = left.downwards(threadIdx.x / 32 * 16, k * 16);
    Square dots;
    add_dots<T>(dots, factor, keys);
    const Pack<float, 2> own[] = {shared_.decay_sums[row(0)], shared_.decay_sums[row(1)]};
    dots.for_each([&](float& dot, int half, int column) {
      const Pack<float, 2> other = shared_.decay_sums[column];
      dot = column <= row(half) ? dot * __expf((own[half][0] - other[0]) + (own[half][1] - other[1])) : 0;
    });
    return dots;
  }

  /// By forward substitution, in float32.
  __device__ __forceinline__ void solve_column(int column) {
    const float beta = shared_.betas[column];
    float solved[chunk_tokens] = {};
    float size = 0;
    CONFORMANCE_UNROLL
    for (int i = 0; i < chunk_tokens; ++i) {
      float sums[] = {i == column ? beta : 0, 0};
      CONFORMANCE_UNROLL
      for (int first = 0; first < i; first += 4) {
        const Pack<float, 4> factors = load_pack<4>(&shared_.system[i][first]);
        CONFORMANCE_UNROLL
        for (int j = 0; j < 4; ++j) {
          if (first + j < i) sums[j % 2] = __fmaf_rn(-factors[j], solved[first + j], sums[j % 2]);
        }
      }
      solved[i] = sums[0] + sums[1];
      size += fabsf(solved[i]);
      chunk_.solve[i * chunk_tokens + column] = from_float<T>(solved[i]);
    }
    demand_finite(to_float(from_float<T>(size)));
  }

  const ChunkedRule<T>& p_;
  Shared& shared_;
  unsigned plane_;
  int index_;
  typename ChunkedRule<T>::Place at_;
  Chunk<T>& chunk_;
  bool is_fit_ = true;
};

template <class T>
__global__ void __launch_bounds__(chunk_threads, 4) prepare_chunks_kernel(const ChunkedRule<T> problem) {
  ChunkPreparation<T>(problem).run();
}

}  // namespace conformance::inline CONFORMANCE_BUILD::tensor_core
