// Attention with an online softmax, all in float32. A block takes eight queries through one split of their
// keys, a tile at a time, and a second kernel merges the splits.
#pragma once

#include "device/kernels/gqa_shape.cuh"
#include "device/kernels/overlap.cuh"

namespace conformance::inline CONFORMANCE_BUILD {

template <class T>
struct Attention {
  GqaShape shape;
  float scale;
  const std::int32_t* last_rows;
  const float* queries;
  const T* keys;
  const T* values;
  // For each query and split: the weighted values, and the highest score with the sum of weights.
  float* partial_outputs;
  Pack<float, 2>* partial_weights;
  T* output;

  float softcap = 0;
  const T* bias = nullptr;
  // In elements, and 0 where it is broadcast.
  std::int64_t bias_row_pitch = 0;
  std::int64_t bias_head_pitch = 0;
  const T* sinks = nullptr;
  bool has_zero_sink = false;

  bool is_plain() const {
    return shape.window == 0 && shape.block_table == nullptr && softcap == 0 && bias == nullptr;
  }
};

/// A block's shared memory, in floats. The padding keeps neighbouring threads on different banks.
struct AttentionScratch {
  static constexpr int slices = 4;
  int threads;

  __host__ __device__ int query_pitch() const { return threads + 4; }
  __host__ __device__ int slice_pitch() const { return gqa_tile_queries * query_pitch() + 8; }
  __host__ __device__ int weights() const { return slices * slice_pitch(); }
  __host__ __device__ int per_thread() const { return weights() + gqa_tile_queries * threads; }
  __host__ __device__ int rescales() const { return per_thread() + threads; }
  __host__ __device__ int size() const { return rescales() + gqa_tile_queries; }
};

__device__ __forceinline__ float minus_infinity() { return __uint_as_float(0xFF800000U); }

/// exp(score - highest), which is 0 and not NaN while no key has been seen.
__device__ __forceinline__ float weight_of(float score, float highest) {
  return expf(score - (highest == minus_infinity() ? 0.0F : highest));
}

/// `Plain` leaves out windows, pages, caps and biases, and the registers that they cost.
template <class T, bool Aligned, bool Plain>
class AttentionBlock {
 public:
  __device__ explicit AttentionBlock(const Attention<T>& p)
      : p_(p), layout_{p.shape.threads}, shared_(dynamic_shared<float>()), width_(p.shape.head_size) {
    const GqaShape& shape = p.shape;
    // Tiles that read the same keys run side by side, and so meet them in the L2 cache.
    const std::int64_t tile = blockIdx.x % static_cast<unsigned>(shape.query_tiles);
    const unsigned rest = blockIdx.x / static_cast<unsigned>(shape.query_tiles);
    split_ = rest % static_cast<unsigned>(shape.splits);
    plane_ = rest / static_cast<unsigned>(shape.splits);
    const std::int64_t plane_queries = shape.tokens * shape.group();
    own_query_ = tile * queries;
    first_query_ = plane_ * plane_queries + own_query_;
    query_count_ = static_cast<int>(lesser<std::int64_t>(queries, plane_queries - own_query_));
  }

  __device__ __forceinline__ void run() {
    const GqaShape& shape = p_.shape;
    await_predecessor();
    const std::int64_t last_row = p_.last_rows[plane_ / shape.kv_heads];
    const std::int64_t past = shape.past_length(last_row);
    if (past < 0) return;
    if (threadIdx.x < queries) {
      const std::int64_t step = (own_query_ + lesser<int>(threadIdx.x, query_count_ - 1)) / shape.group();
      visible()[threadIdx.x] =
          static_cast<int>(shape.causal ? lesser(past + step, last_row) + 1 : last_row + 1);
    }
    __syncthreads();

    std::int64_t begin = split_ * shape.keys_per_split;
    const std::int64_t end = lesser<std::int64_t>(begin + shape.keys_per_split, visible()[queries - 1]);
    if (begin < hidden(0)) begin = hidden(0);
    for (std::int64_t first = begin; first < end; first += shape.threads) {
      const int count = static_cast<int>(lesser<std::int64_t>(shape.threads, end - first));
      const std::int64_t offset = Plain ? (plane_ * shape.present_rows() + first) * width_ : 0;
      score(p_.keys + offset, p_.values + offset, static_cast<int>(first), count);
      __syncthreads();
      weigh(static_cast<int>(first), count);
      __syncthreads();
      average(p_.values + offset, static_cast<int>(first), count, first == begin);
    }
    publish_weights();
  }

 private:
  static constexpr int queries = gqa_tile_queries;
  static constexpr int slices = AttentionScratch::slices;
  /// Rows whose loads a thread has in flight.
  static constexpr int depth = 4;

  static __device__ __forceinline__ int* visible() {
    CONFORMANCE_SHARED(int, visible_keys, queries);
    return visible_keys;
  }

  /// The keys that lie before a query's window.
  __device__ __forceinline__ int hidden(int query) const {
    return Plain ? 0 : static_cast<int>(p_.shape.first_visible(visible()[query]));
  }

  /// Of a tile's key: from the tile's start in a plain call, and otherwise from the cache's.
  __device__ __forceinline__ std::int64_t offset_of(int first_key, int key) const {
    if constexpr (Plain) return key * width_;
    const auto heads = static_cast<unsigned>(p_.shape.kv_heads);
    const auto plane = static_cast<unsigned>(plane_);
    // A graph cannot refuse an invalid page, so there the cache's first row stands in for it.
    const std::int64_t row = p_.shape.cache_row(plane / heads, plane % heads, first_key + key);
    return row < 0 ? 0 : row * width_;
  }

  __device__ __forceinline__ float finished(float product, int query, int key) const {
    float score = __fmul_rn(product, p_.scale);
    if constexpr (!Plain) {
      if (p_.softcap > 0) score = __fmul_rn(p_.softcap, tanhf(__fdiv_rn(score, p_.softcap)));
      if (p_.bias == nullptr) return score;
      const GqaShape& shape = p_.shape;
      const std::int64_t own = own_query_ + lesser(query, query_count_ - 1);
      const std::int64_t head = plane_ % shape.kv_heads * shape.group() + own % shape.group();
      score = __fadd_rn(
          score, to_float(p_.bias[plane_ / shape.kv_heads * p_.bias_row_pitch + head * p_.bias_head_pitch +
                                  own / shape.group() * shape.total_length + key]));
    }
    return score;
  }

  /// Four threads share four keys, each taking every fourth pack of the head.
  __device__ __forceinline__ void score(const T* keys, const T* values, int first_key, int count) const {
    const int slice = static_cast<int>(threadIdx.x) % slices;
    const int first = static_cast<int>(threadIdx.x) / slices * depth;
    if (first >= count) return;
    float sums[queries][depth] = {};
    const float* own_queries = p_.queries + first_query_ * width_;
    std::int64_t offsets[depth];
    CONFORMANCE_UNROLL
    for (int k = 0; k < depth; ++k) offsets[k] = offset_of(first_key, lesser(first + k, count - 1));
    const std::int64_t own_offset = offset_of(first_key, lesser(first + slice, count - 1));
    for (std::int64_t column = std::int64_t{slice} * 8; column < width_; column += std::int64_t{slices} * 8) {
      Pack<T, 8> key[depth];
      CONFORMANCE_UNROLL
      for (int k = 0; k < depth; ++k) {
        key[k] = load_any<8, Aligned>(keys + offsets[k] + column);
      }
      prefetch(values + own_offset + column - std::int64_t{slice} * 8);
      CONFORMANCE_UNROLL
      for (int q = 0; q < queries; ++q) {
        // Surplus queries repeat the last, since a branch here would have every key converted eight times.
        const Pack<float, 8> query =
            load_pack<8>(own_queries + lesser(q, query_count_ - 1) * width_ + column);
        CONFORMANCE_UNROLL
        for (int k = 0; k < depth; ++k) {
          CONFORMANCE_UNROLL
          for (int i = 0; i < 8; ++i) sums[q][k] += query[i] * key[k][i];
        }
      }
    }
    float* target = shared_ + (slice * layout_.slice_pitch() + first);
    CONFORMANCE_UNROLL
    for (int q = 0; q < queries; ++q, target += layout_.query_pitch()) {
      store_pack(target, round_pack<float>(sums[q]));
    }
  }

  /// A thread turns eight scores of one query into weights.
  __device__ __forceinline__ void weigh(int first_key, int count) {
    const int query = static_cast<int>(threadIdx.x) % queries;
    const int first = static_cast<int>(threadIdx.x) / queries * 8;
    const int seen = lesser(visible()[query] - first_key, count);
    float scores[8] = {};
    CONFORMANCE_UNROLL
    for (int slice = 0; slice < slices; ++slice) {
      const Pack<float, 8> part =
          load_pack<8>(shared_ + (slice * layout_.slice_pitch() + query * layout_.query_pitch() + first));
      CONFORMANCE_UNROLL
      for (int k = 0; k < 8; ++k) scores[k] += part[k];
    }
    float highest = highest_;
    CONFORMANCE_UNROLL
    for (int k = 0; k < 8; ++k) {
      const bool is_seen = first + k < seen && (Plain || first_key + first + k >= hidden(query));
      scores[k] = is_seen ? finished(scores[k], query, first_key + first + k) : minus_infinity();
      highest = fmaxf(highest, scores[k]);
    }
    float* const per_thread = shared_ + layout_.per_thread();
    per_thread[threadIdx.x] = highest;
    __syncthreads();
    for (int other = query; other < layout_.threads; other += queries) {
      highest = fmaxf(highest, per_thread[other]);
    }

    const float rescale = weight_of(highest_, highest);
    if (first == 0) shared_[layout_.rescales() + query] = rescale;
    highest_ = highest;
    total_ = __fmul_rn(total_, rescale);
    CONFORMANCE_UNROLL
    for (int k = 0; k < 8; ++k) {
      const float weight = weight_of(scores[k], highest);
      shared_[layout_.weights() + (first + k) * queries + query] = weight;
      total_ = __fadd_rn(total_, weight);
    }
  }

  /// A thread sums one pack of the head over its share of the keys.
  __device__ __forceinline__ void average(const T* values, int first_key, int count, bool is_first) const {
    const int pack_lanes = static_cast<int>(lesser<std::int64_t>(width_ / 8, layout_.threads));
    const int key_lanes = lesser(layout_.threads / pack_lanes, (count + depth - 1) / depth);
    const int key_lane = static_cast<int>(threadIdx.x) / pack_lanes;
    const int seen_by_all =
        !Plain && first_key < hidden(queries - 1) ? 0 : lesser(visible()[0] - first_key, count);

    for (std::int64_t first_column = 0; first_column < width_; first_column += std::int64_t{pack_lanes} * 8) {
      const std::int64_t column = first_column + std::int64_t{threadIdx.x % pack_lanes} * 8;
      const bool active = key_lane < key_lanes && column < width_;
      float sums[queries][8] = {};
      const auto add = [&](int key, const Pack<T, 8>& value, bool masked) {
        const Pack<float, queries> weights =
            load_pack<queries>(shared_ + (layout_.weights() + key * queries));
        CONFORMANCE_UNROLL
        for (int q = 0; q < queries; ++q) {
          // Skipped, since a weight of zero would let a later token's NaN through.
          if (masked && (first_key + key >= visible()[q] || (!Plain && first_key + key < hidden(q))))
            continue;
          CONFORMANCE_UNROLL
          for (int i = 0; i < 8; ++i) sums[q][i] += weights[q] * value[i];
        }
      };
      int key = active ? key_lane : count;
      for (; key + (depth - 1) * key_lanes < seen_by_all; key += depth * key_lanes) {
        Pack<T, 8> value[depth];
        CONFORMANCE_UNROLL
        for (int k = 0; k < depth; ++k) {
          value[k] = load_any<8, Aligned>(values + offset_of(first_key, key + k * key_lanes) + column);
        }
        CONFORMANCE_UNROLL
        for (int k = 0; k < depth; ++k) add(key + k * key_lanes, value[k], false);
      }
      CONFORMANCE_KEEP_LOOP
      for (; key < count; key += key_lanes) {
        add(key, load_any<8, Aligned>(values + offset_of(first_key, key) + column), true);
      }
      // The scores' space holds half of these at a time.
      CONFORMANCE_UNROLL
      for (int half = 0; half < queries; half += queries / 2) {
        if (half >= query_count_) continue;
        CONFORMANCE_UNROLL
        for (int q = 0; q < queries / 2; ++q) {
          if (active) {
            store_pack(shared_ + std::size_t{q * blockDim.x + threadIdx.x} * 8,
                       round_pack<float>(sums[half + q]));
          }
        }
        __syncthreads();
        accumulate(half, first_column, pack_lanes * 8, key_lanes, is_first);
        __syncthreads();
      }
    }
  }

  __device__ __forceinline__ void accumulate(int first_query, std::int64_t first_column, int columns,
                                             int key_lanes, bool is_first) const {
    for (int query = first_query; query < lesser(first_query + queries / 2, query_count_); ++query) {
      float* const out =
          p_.partial_outputs + ((first_query_ + query) * p_.shape.splits + split_) * width_ + first_column;
      const float* const parts = shared_ + std::ptrdiff_t{query - first_query} * layout_.threads * 8;
      for (int column = static_cast<int>(threadIdx.x); column < columns && first_column + column < width_;
           column += layout_.threads) {
        float sum = is_first ? 0.0F : __fmul_rn(out[column], shared_[layout_.rescales() + query]);
        for (int lane = 0; lane < key_lanes; ++lane) sum = __fadd_rn(sum, parts[lane * columns + column]);
        out[column] = sum;
      }
    }
  }

  __device__ __forceinline__ void publish_weights() const {
    float* const per_thread = shared_ + layout_.per_thread();
    per_thread[threadIdx.x] = total_;
    __syncthreads();
    const int query = static_cast<int>(threadIdx.x);
    if (query >= query_count_) return;
    float total = 0;
    for (int other = query; other < layout_.threads; other += queries) total += per_thread[other];
    p_.partial_weights[(first_query_ + query) * p_.shape.splits + split_] = {{highest_, total}};
  }

  const Attention<T>& p_;
  AttentionScratch layout_;
  float* shared_;
  std::int64_t width_;
  std::int64_t plane_;
  std::int64_t split_;
  std::int64_t own_query_;  ///< Within its plane.
  std::int64_t first_query_;
  int query_count_;
  // Of this thread's query: the highest score so far, and the sum of the weights that it made.
  float highest_ = minus_infinity();
  float total_ = 0;
};

template <class T, bool Aligned, bool Plain>
__global__ void __launch_bounds__(gqa_most_threads, 2) attention_kernel(const Attention<T> problem) {
  AttentionBlock<T, Aligned, Plain>(problem).run();
}

inline constexpr int merge_columns = 16;
inline constexpr int merge_lanes = 16;

/// Each row of the block merges every `blockDim.y`-th split, and the first then merges the rows.
template <class T>
__global__ void __launch_bounds__(merge_columns* merge_lanes) merge_kernel(const Attention<T> p) {
  struct Part {
    float highest, total, sum;

    __device__ __forceinline__ void add(const Part& other) {
      const float top = fmaxf(highest, other.highest);
      const float own_weight = weight_of(highest, top);
      const float other_weight = weight_of(other.highest, top);
      *this = {top, __fmaf_rn(total, own_weight, __fmul_rn(other.total, other_weight)),
               __fmaf_rn(sum, own_weight, __fmul_rn(other.sum, other_weight))};
    }
  };
  const GqaShape& shape = p.shape;
  const std::int64_t index = std::int64_t{blockIdx.x} * merge_columns + threadIdx.x;
  const std::int64_t query = index / shape.head_size;
  const std::int64_t column = index % shape.head_size;
  const std::int64_t plane = query / (shape.tokens * shape.group());
  const std::int64_t row = plane / shape.kv_heads;
  const std::int64_t head = plane % shape.kv_heads * shape.group() + query % shape.group();
  const std::int64_t token = row * shape.tokens + query / shape.group() % shape.tokens;
  await_predecessor();

  const bool exists = row < shape.batch;
  const bool valid = exists && shape.past_length(p.last_rows[row]) >= 0;
  Part merged{minus_infinity(), 0, 0};
  constexpr int depth = 8;
  for (std::int64_t first = threadIdx.y; exists && first < shape.splits;
       first += std::int64_t{depth} * blockDim.y) {
    Part parts[depth];
    CONFORMANCE_UNROLL
    for (int k = 0; k < depth; ++k) {
      const std::int64_t slot =
          query * shape.splits + lesser(first + std::int64_t{k} * blockDim.y, shape.splits - 1);
      const Pack<float, 2> weights = p.partial_weights[slot];
      parts[k] = {weights[0], weights[1], p.partial_outputs[slot * shape.head_size + column]};
    }
    CONFORMANCE_UNROLL
    for (int k = 0; k < depth; ++k) {
      // A split without keys has written no values.
      if (first + std::int64_t{k} * blockDim.y < shape.splits && parts[k].total != 0) merged.add(parts[k]);
    }
  }
  if (blockDim.y > 1) {
    CONFORMANCE_SHARED(Part, lanes, std::size_t{merge_columns} * merge_lanes);
    lanes[threadIdx.y * merge_columns + threadIdx.x] = merged;
    __syncthreads();
    if (threadIdx.y > 0) return;
    for (unsigned lane = 1; lane < blockDim.y; ++lane) merged.add(lanes[lane * merge_columns + threadIdx.x]);
  }
  if (valid) {
    if (p.sinks != nullptr || p.has_zero_sink)
      merged.add({p.sinks != nullptr ? to_float(p.sinks[head]) : 0.0F, 1, 0});
    p.output[(token * shape.heads + head) * shape.head_size + column] =
        from_float<T>(merged.sum / merged.total);
  }
}

}  // namespace conformance::inline CONFORMANCE_BUILD
