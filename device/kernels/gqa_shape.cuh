// The sizes of a group_query_attention call, how its work is divided, and its validation.
#pragma once

#include "device/kernels/indexing.cuh"

namespace conformance::inline CONFORMANCE_BUILD {

/// Queries that a block takes. They share a key head, so each key is loaded once for all of them.
inline constexpr int gqa_tile_queries = 8;
inline constexpr int gqa_most_threads = 256;

struct GqaShape {
  std::int64_t batch, tokens, heads, kv_heads, head_size, past_rows, total_length;
  bool causal;
  // The division of work. It does not depend on the batch, so neither do a row's bits.
  int threads;  ///< Also the keys in a tile.
  std::int64_t query_tiles;
  std::int64_t splits;
  std::int64_t keys_per_split;

  __host__ __device__ bool first_prompt() const { return tokens == total_length; }
  __host__ __device__ std::int64_t group() const { return heads / kv_heads; }
  __host__ __device__ std::int64_t present_rows() const {
    return past_rows > total_length ? past_rows : total_length;
  }
  __host__ __device__ std::int64_t queries() const { return batch * tokens * heads; }

  /// The past tokens of a batch row with that entry of seqlens_k, or -1 if the entry is invalid.
  __host__ __device__ std::int64_t past_length(std::int64_t last_row) const {
    const std::int64_t past = first_prompt() ? 0 : last_row + 1 - tokens;
    return last_row < 0 || last_row >= total_length || past < 0 || past > past_rows ? -1 : past;
  }
};

inline void check_gqa_rotary_inputs(const CallView& call, const GqaShape& shape) {
  const TensorView cos = call.optional_input("cos_cache");
  const TensorView sin = call.optional_input("sin_cache");
  const TensorView ids = call.optional_input("position_ids");
  require(!ids || ids.is(DType::int64, {shape.batch, shape.tokens}), "position_ids must be int64 (B, S)");
  require(cos || (!sin && call.int_attribute("do_rotary") != 1), "cos_cache is required");
  if (!cos) return;
  for (const TensorView& cache : {cos, call.input("sin_cache")}) {
    require(cache.dtype() == call.input("query").dtype() && cache.rank() == 2,
            "the caches must be matrices of query's type");
    require(cache.extent(0) >= shape.total_length, "the caches must have total_sequence_length rows");
    require(cache.extent(1) == cos.extent(1) && cache.extent(1) % 8 == 0 &&
                cache.extent(1) <= shape.head_size / 2,
            "the caches must have one width, a multiple of 8 up to H/2");
  }
  require(shape.head_size % 16 == 0, "with caches, the head size must be a multiple of 16");
}

/// How many parts the keys of each query tile may be cut into, to fill the GPU with one batch row.
inline std::int64_t most_gqa_splits(std::int64_t kv_heads, std::int64_t queries_per_head, std::int64_t keys) {
  const std::int64_t resident_blocks = 2 * std::int64_t{multiprocessor_count()};
  const std::int64_t tiles =
      kv_heads * std::max<std::int64_t>(ceil_div(queries_per_head, gqa_tile_queries), 1);
  return std::min(ceil_div(resident_blocks, tiles), ceil_div(keys, gqa_most_threads));
}

inline void divide_gqa_work(GqaShape& shape) {
  shape.threads = 32;
  while (shape.threads < gqa_most_threads && shape.threads < shape.total_length) shape.threads *= 2;
  shape.query_tiles = ceil_div(shape.tokens * shape.group(), gqa_tile_queries);
  const std::int64_t most = most_gqa_splits(shape.kv_heads, shape.tokens * shape.group(), shape.total_length);
  shape.keys_per_split = ceil_div(ceil_div(shape.total_length, shape.threads), most) * shape.threads;
  shape.splits = ceil_div(shape.total_length, shape.keys_per_split);
}

/// Checks all but the values of seqlens_k.
inline GqaShape read_gqa_shape(const CallView& call) {
  const TensorView total = call.input("total_sequence_length");
  require(total.dtype() == DType::int32 && total.rank() <= 1 && total.size() == 1,
          "total_sequence_length must be one int32");
  const std::int64_t total_length = *total.data<std::int32_t>();
  const TensorView query = call.input("query");
  const DType type = query.dtype();
  GqaShape s{};
  s.heads = call.int_attribute("num_heads");
  s.kv_heads = call.int_attribute("kv_num_heads");
  s.causal = call.int_attribute("causal") == 1;
  s.total_length = total_length;
  require(s.kv_heads > 0 && s.heads > 0 && s.heads <= int32_limit && s.heads % s.kv_heads == 0,
          "num_heads must be a positive multiple of kv_num_heads");
  require(s.causal || call.int_attribute("causal") == 0, "causal must be 0 or 1");
  require(query.rank() == 3, "query must have rank 3");
  s.batch = query.extent(0);
  s.tokens = query.extent(1);

  const bool packed = !call.optional_input("key") && !call.optional_input("value");
  const std::int64_t held_heads = packed ? s.heads + 2 * s.kv_heads : s.heads;
  s.head_size = query.extent(2) / held_heads;
  require(s.head_size > 0 && query.extent(2) % (held_heads * 8) == 0,
          "the head size must be a positive multiple of 8");
  require(packed || (call.input("key").is(type, {s.batch, s.tokens, s.kv_heads * s.head_size}) &&
                     call.input("value").is_like(call.input("key"))),
          "key and value must be (B, S, K * H)");
  if (call.optional_input("past_key") || call.optional_input("past_value")) {
    const TensorView past = call.input("past_key");
    require(past.rank() == 4, "past_key must have rank 4");
    s.past_rows = past.extent(2);
    require(past.is(type, {s.batch, s.kv_heads, s.past_rows, s.head_size}) &&
                call.input("past_value").is_like(past),
            "past_key and past_value must be (B, K, C, H)");
  }
  require(call.input("seqlens_k").dtype() == DType::int32 && call.input("seqlens_k").size() == s.batch,
          "seqlens_k must be B elements of int32");
  require(total_length > 0 && total_length >= s.tokens,
          "total_sequence_length must be positive and at least S");
  require(s.first_prompt() || s.tokens <= 1 || s.batch <= 1, "a later prompt must have one batch row");
  require(call.output("output").is(type, {s.batch, s.tokens, s.heads * s.head_size}),
          "output must be (B, S, N * H)");
  require(call.output("present_key").is(type, {s.batch, s.kv_heads, s.present_rows(), s.head_size}) &&
              call.output("present_value").is_like(call.output("present_key")),
          "present_key and present_value must be (B, K, max(C, L), H)");
  check_gqa_rotary_inputs(call, s);
  divide_gqa_work(s);
  return s;
}

}  // namespace conformance::inline CONFORMANCE_BUILD
