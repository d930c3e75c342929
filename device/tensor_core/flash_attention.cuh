// Attention with an online softmax, a tile of keys at a time. Scores and sums are float32, and the weights
// are rounded to T.
#pragma once

#include "device/kernels/gqa_attention.cuh"
#include "device/kernels/warp.cuh"
#include "device/tensor_core/group_products.cuh"
#include "device/tensor_core/online_softmax.cuh"

namespace conformance::inline CONFORMANCE_BUILD::tensor_core {

/// A prompt's warps take 16 queries each. In a decode step they share the queries, and divide the keys.
enum class Phase : std::uint8_t { prefill, decode };

template <int Head, Phase P, int Keys>
struct FlashLayout {
  using Rows = Tile<Head, Keys>;
  static constexpr int warps = P == Phase::prefill ? 8 : 4;
  static constexpr int threads = 32 * warps;
  static constexpr int key_parts = P == Phase::prefill ? 1 : warps;
  static constexpr int queries = 16 * warps / key_parts;
  static constexpr int stages = Head > 128 ? 2 : 3;
  static constexpr int stage_bytes = 2 * Rows::bytes;
  /// In the end the stages' memory holds each warp's rows: sums, then the highest score and the total weight.
  static constexpr int result_pitch = Head + 8;
  static constexpr std::size_t shared_bytes =
      tile_alignment + std::max(stages * stage_bytes, 16 * warps * result_pitch * 4);
};

template <class T, int Head, Phase P, int Keys>
class FlashBlock {
  using Layout = FlashLayout<Head, P, Keys>;
  using Rows = typename Layout::Rows;
  static constexpr int warp_keys = Keys / Layout::key_parts;

 public:
  /// `given_queries` are the call's own, or null if the rotated ones are in the workspace.
  __device__ __forceinline__ FlashBlock(const Attention<T>& p, const T* given_queries, std::int64_t pitch)
      : p_(p),
        given_queries_(given_queries),
        query_pitch_(pitch),
        width_(static_cast<int>(p.shape.head_size)),
        group_(static_cast<unsigned>(p.shape.heads) / static_cast<unsigned>(p.shape.kv_heads)),
        plane_queries_(static_cast<int>(p.shape.tokens * group_)) {
    unsigned rest = blockIdx.x;
    const auto take = [&](std::int64_t count) {
      const auto digit = static_cast<int>(rest % static_cast<unsigned>(count));
      rest /= static_cast<unsigned>(count);
      return digit;
    };
    split_ = take(p.shape.splits);
    kv_head_ = take(p.shape.kv_heads);
    // Late tokens see the most keys, so they go first.
    first_query_ = (static_cast<int>(p.shape.query_tiles) - 1 - take(p.shape.query_tiles)) * Layout::queries;
    row_ = rest;
    plane_ = row_ * p.shape.kv_heads + kv_head_;
    plane_start_ = plane_ * p.shape.present_rows() * width_;
    begin_ = static_cast<int>(split_ * p.shape.keys_per_split);
  }

  __device__ __forceinline__ void run() {
    await_predecessor();
    const std::int64_t last_row = p_.last_rows[row_];
    past_ = static_cast<int>(p_.shape.past_length(last_row));
    if (past_ < 0) return;
    end_ = static_cast<int>(lesser(last_row + 1, begin_ + p_.shape.keys_per_split));
    end_ = visible(Layout::queries - 1);
    if (attend()) return;
    P == Phase::prefill ? __syncwarp() : __syncthreads();
    const int first = P == Phase::prefill ? 16 * warp() : warp();
    const int end = lesser(P == Phase::prefill ? first + 16 : Layout::queries, plane_queries_ - first_query_);
    for (int query = first; query < end; query += Layout::key_parts) {
      Result result = gathered(query);
      if (!is_trusted(result)) result = attended_plainly(query);
      publish(query, result);
    }
  }

 private:
  /// A query's result, over a warp. A lane has pairs of columns, 64 apart.
  struct Result {
    float highest = minus_infinity();  ///< A natural logarithm.
    float total = 0;
    float sums[Head / 32] = {};

    static __device__ __forceinline__ int column(int i) {
      return i / 2 * 64 + static_cast<int>(lane()) * 2 + i % 2;
    }
  };

  static __device__ __forceinline__ int warp() { return static_cast<int>(threadIdx.x / 32); }
  /// Within its plane. Surplus queries repeat the last.
  __device__ __forceinline__ unsigned place_of(int query) const {
    return lesser(first_query_ + query, plane_queries_ - 1);
  }
  /// The end of the keys that it sees in this split.
  __device__ __forceinline__ int visible(int query) const {
    return p_.shape.causal ? lesser(end_, past_ + static_cast<int>(place_of(query) / group_) + 1) : end_;
  }
  __device__ __forceinline__ std::int64_t offset_of(int query, std::int64_t token_pitch) const {
    const unsigned place = place_of(query);
    return (row_ * p_.shape.tokens + place / group_) * token_pitch +
           std::int64_t{kv_head_ * group_ + place % group_} * width_;
  }
  __device__ __forceinline__ std::int64_t key_offset(int key) const {
    return plane_start_ + std::int64_t{key} * width_;
  }

  /// Calls `use(pair_at)` with a function of a query and an even column. The choice between the two kinds of
  /// query is made outside it, so that its loads do not wait for each other.
  template <class Use>
  __device__ __forceinline__ void with_queries(Use use) const {
    const auto padded = [&](auto load) {
      use([&](int query, int column) {
        const std::uint32_t pair = load(query, lesser(column, width_ - 2));
        return column < width_ ? pair : 0;
      });
    };
    if (given_queries_ != nullptr) {
      padded([&](int query, int column) {
        return *reinterpret_cast<const std::uint32_t*>(given_queries_ + offset_of(query, query_pitch_) +
                                                       column);
      });
    } else {
      padded([&](int query, int column) {
        const Pack<float, 2> pair =
            load_pack<2>(p_.queries + (plane_ * plane_queries_ + place_of(query)) * width_ + column);
        return rounded_pair<T>(pair[0], pair[1]);
      });
    }
  }

  __device__ __forceinline__ Rows keys_in(int stage) const {
    return {shared_address(tile_memory()) + stage * Layout::stage_bytes};
  }
  __device__ __forceinline__ Rows values_in(int stage) const { return {keys_in(stage).base + Rows::bytes}; }
  /// In a prompt a stage has a tile's keys, and the values of the tile before.
  __device__ __forceinline__ void start_stage(int first_key, int stage) const {
    const auto start = [&](Rows tile, const T* from, int first) {
      tile.template start_loading<Layout::threads>(from + key_offset(first), width_,
                                                   first < begin_ ? 0 : greater(end_ - first, 0), width_);
    };
    start(keys_in(stage), p_.keys, first_key);
    start(values_in(stage), p_.values, first_key - (P == Phase::prefill ? Keys : 0));
    end_copies();
  }
  /// Refills the stage before `stage`, which every warp is done with.
  __device__ __forceinline__ void start_stage_after(int first_key, int stage) const {
    start_stage(first_key + (Layout::stages - 1) * Keys, (stage + Layout::stages - 1) % Layout::stages);
  }
  static __device__ __forceinline__ void await_stage() {
    await_copies<Layout::stages - 2, P == Phase::prefill>();
  }

  /// `weigh(scores, first_key)` gives their weights, and rescales `sums`.
  template <class Weigh>
  __device__ __forceinline__ void sweep_in_decode(Factor<Head>& queries, Sums<Head>& sums,
                                                  Weigh weigh) const {
    const int own_key = warp_keys * warp();
    CONFORMANCE_KEEP_LOOP
    for (int first = begin_, stage = 0; first < end_; first += Keys, stage = (stage + 1) % Layout::stages) {
      await_stage();
      start_stage_after(first, stage);
      Sums<warp_keys> scores;
      add_dots<T>(scores, queries, keys_in(stage), own_key);
      add_rows<T>(sums, weigh(scores, first + own_key), values_in(stage), own_key);
    }
  }

  /// Half of the warps meet the others before they weigh, and the rest after. So one half has the tensor
  /// cores while the other weighs.
  template <class Weigh>
  __device__ __forceinline__ void sweep_in_prefill(Factor<Head>& queries, Sums<Head>& sums,
                                                   Weigh weigh) const {
    // The shuffle tells the compiler that a warp does not diverge, which wgmma needs.
    const bool meets_early = __shfl_sync(full_warp, warp(), 0) >= Layout::warps / 2;
    Factor<Keys> weights{};
    Sums<Keys> scores;
    // With a third stage, the fence for the next one need not wait for the copies that have just begun.
    constexpr bool fences_ahead = Layout::stages > 2;
    const auto refill = [&](int first, int stage) {
      if constexpr (fences_ahead) await_own_copies<0, true>();
      start_stage_after(first, stage);
    };
    const auto weigh_and_meet = [&](int first) {
      if (meets_early) fences_ahead ? meet() : await_stage();
      weights = weigh(scores, first);
      if (!meets_early) fences_ahead ? meet() : await_stage();
    };
    await_stage();
    if (begin_ >= end_) return;
    add_dots_together<T>(scores, queries, keys_in(0), [&] { refill(begin_, 0); });
    weigh_and_meet(begin_);
    int stage = 1;
    CONFORMANCE_KEEP_LOOP
    for (int first = begin_ + Keys; first < end_; first += Keys, stage = (stage + 1) % Layout::stages) {
      add_rows_and_set_dots<T>(sums, weights, values_in(stage), scores, queries, keys_in(stage),
                               [&] { refill(first, stage); });
      weigh_and_meet(first);
    }
    add_rows_together<T>(sums, weights, values_in(stage));
  }

  /// Straight from a warp's registers, if none of its queries needs more work.
  __device__ __forceinline__ bool publish_all(Sums<Head>& sums, const OnlineSoftmax& softmax) const {
    const float totals[] = {sum_over_lanes<4>(softmax.totals[0]), sum_over_lanes<4>(softmax.totals[1])};
    bool is_plain = p_.shape.splits == 1 && is_in_range(softmax.highest[0] * ln_2, totals[0]) &&
                    is_in_range(softmax.highest[1] * ln_2, totals[1]);
    sums.for_each([&](float sum, int, int) { is_plain &= isfinite(sum); });
    if (__all_sync(full_warp, is_plain) == 0) return false;
    CONFORMANCE_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int query = 16 * warp() + Sums<Head>::row(half);
      const int end = first_query_ + query < plane_queries_ ? width_ : 0;
      T* const output = p_.output + offset_of(query, p_.shape.heads * width_);
      const float share = __frcp_rn(totals[half]);
      CONFORMANCE_UNROLL
      for (int i = 2 * half; i < Head / 2; i += 4) {
        if (Sums<Head>::column(i) < end) {
          *reinterpret_cast<std::uint32_t*>(output + Sums<Head>::column(i)) =
              rounded_pair<T>(sums.items[i] * share, sums.items[i + 1] * share);
        }
      }
    }
    return true;
  }

  /// Returns whether this warp's results are published. If not, they are in shared memory.
  __device__ __forceinline__ bool attend() const {
    CONFORMANCE_UNROLL
    for (int stage = 0; stage + 1 < Layout::stages; ++stage) start_stage(begin_ + stage * Keys, stage);
    const int own_query = P == Phase::prefill ? 16 * warp() : 0;
    const auto query_of = [&](int half) { return own_query + Sums<Head>::row(half); };
    Factor<Head> queries{};
    // The scale's sign goes to the queries, so that the highest product is the highest score.
    const std::uint32_t signs = p_.scale < 0 ? 0x80008000U : 0;
    with_queries([&](auto pair_at) {
      CONFORMANCE_UNROLL
      for (int i = 0; i < Head / 4; ++i)
        queries.parts[i / 4].pairs[i % 4] = pair_at(query_of(i % 2), Sums<Head>::column(2 * i)) ^ signs;
    });
    const int ends[] = {visible(query_of(0)), visible(query_of(1))};
    const int seen_by_all = visible(own_query);

    OnlineSoftmax softmax{fabsf(p_.scale) * log2_e};
    Sums<Head> sums;
    const auto weigh = [&](Sums<warp_keys>& scores, int first_key) {
      if (first_key + warp_keys > seen_by_all) {
        scores.for_each([&](float& score, int half, int key) {
          if (key >= ends[half] - first_key) score = minus_infinity();
        });
      }
      softmax.weigh(scores, sums);
      return scores.template rounded<T>();
    };
    if constexpr (P == Phase::decode) sweep_in_decode(queries, sums, weigh);
    if constexpr (P == Phase::prefill) sweep_in_prefill(queries, sums, weigh);
    const bool is_published = P == Phase::prefill && publish_all(sums, softmax);
    await_copies<0>();
    if (is_published) return true;
    sums.for_each([&](float sum, int half, int column) {
      result_row(16 * warp() + Sums<Head>::row(half))[column] = sum;
    });
    CONFORMANCE_UNROLL
    for (int half = 0; half < 2; ++half) {
      const Pack<float, 2> scale{{softmax.highest[half] * ln_2, sum_over_lanes<4>(softmax.totals[half])}};
      if (lane() % 4 == 0) store_pack(result_row(16 * warp() + Sums<Head>::row(half)) + Head, scale);
    }
    return false;
  }

  static __device__ __forceinline__ float* result_row(int row) {
    return reinterpret_cast<float*>(tile_memory()) + std::ptrdiff_t{row} * Layout::result_pitch;
  }

  __device__ __forceinline__ Result gathered(int query) const {
    Result result;
    CONFORMANCE_UNROLL
    for (int part = 0; part < Layout::key_parts; ++part)
      result.highest = fmaxf(result.highest, result_row(query + 16 * part)[Head]);
    CONFORMANCE_UNROLL
    for (int part = 0; part < Layout::key_parts; ++part) {
      const float* const row = result_row(query + 16 * part);
      const float weight = Layout::key_parts == 1 ? 1 : weight_of(row[Head], result.highest);
      result.total += weight * row[Head + 1];
      CONFORMANCE_UNROLL
      for (int i = 0; i < Head / 32; ++i) result.sums[i] += weight * row[Result::column(i)];
    }
    return result;
  }

  /// A score's rounding error, which `weigh` leaves in the exponent, must be far too small to take the
  /// weights out of T's range.
  static __device__ __forceinline__ bool is_in_range(float highest, float total) {
    return fabsf(highest) < 65536 && isfinite(total);
  }

  /// A weight of zero lets a later token's NaN through.
  static __device__ __forceinline__ bool is_trusted(const Result& result) {
    bool is_plain = is_in_range(result.highest, result.total);
    CONFORMANCE_UNROLL
    for (const float sum : result.sums) is_plain = is_plain && isfinite(sum);
    return __all_sync(full_warp, is_plain) != 0;
  }

  __device__ __forceinline__ Result attended_plainly(int query) const {
    const auto read = [&](const T* from, int key, int i) {
      return Result::column(i) < width_ ? to_float(from[key_offset(key) + Result::column(i)]) : 0.0F;
    };
    float own[Head / 32];
    with_queries([&](auto pair_at) {
      CONFORMANCE_UNROLL
      for (int i = 0; i < Head / 32; ++i)
        own[i] = element_of<T>(pair_at(query, Result::column(i / 2 * 2)), i % 2);
    });
    Result result;
    CONFORMANCE_KEEP_LOOP
    for (int key = begin_, end = visible(query); key < end; ++key) {
      float product = 0;
      CONFORMANCE_UNROLL
      for (int i = 0; i < Head / 32; ++i) product += own[i] * read(p_.keys, key, i);
      const float score = __fmul_rn(sum_over_lanes(product), p_.scale);
      const float highest = fmaxf(result.highest, score);
      const float rescale = weight_of(result.highest, highest);
      const float weight = weight_of(score, highest);
      result.highest = highest;
      result.total = result.total * rescale + weight;
      CONFORMANCE_UNROLL
      for (int i = 0; i < Head / 32; ++i)
        result.sums[i] = result.sums[i] * rescale + weight * read(p_.values, key, i);
    }
    return result;
  }

  __device__ __forceinline__ void publish(int query, const Result& result) const {
    const std::int64_t slot = (plane_ * plane_queries_ + place_of(query)) * p_.shape.splits + split_;
    const bool is_whole = p_.shape.splits == 1;
    if (!is_whole && lane() == 0) p_.partial_weights[slot] = {{result.highest, result.total}};
    T* const output = p_.output + offset_of(query, p_.shape.heads * width_);
    const float share = __frcp_rn(result.total);
    CONFORMANCE_UNROLL
    for (int i = 0; i < Head / 32; i += 2) {
      const int column = Result::column(i);
      if (column >= width_) continue;
      if (is_whole) {
        *reinterpret_cast<std::uint32_t*>(output + column) =
            rounded_pair<T>(result.sums[i] * share, result.sums[i + 1] * share);
      } else {
        store_pack(p_.partial_outputs + slot * width_ + column,
                   Pack<float, 2>{{result.sums[i], result.sums[i + 1]}});
      }
    }
  }

  const Attention<T>& p_;
  const T* given_queries_;
  std::int64_t query_pitch_;
  int width_;
  unsigned group_;
  int plane_queries_;
  int split_;
  int kv_head_;
  int first_query_;
  std::int64_t row_;
  std::int64_t plane_;
  std::int64_t plane_start_;
  // The keys of this split that any of the block's queries sees.
  int begin_;
  int end_ = 0;
  int past_ = 0;
};

template <class T, int Head, Phase P, int Keys>
__global__ void __launch_bounds__((FlashLayout<Head, P, Keys>::threads))
    flash_kernel(const Attention<T> problem, const T* given_queries, std::int64_t pitch) {
  FlashBlock<T, Head, P, Keys>(problem, given_queries, pitch).run();
}

}  // namespace conformance::inline CONFORMANCE_BUILD::tensor_core
