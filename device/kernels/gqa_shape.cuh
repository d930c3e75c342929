// The sizes of a group_query_attention call, how its work is divided, and its validation.
#pragma once

#include <cmath>

#include "device/kernels/indexing.cuh"

namespace conformance::inline CONFORMANCE_BUILD {

/// Queries that a block takes. They share a key head, so each key is loaded once for all of them.
inline constexpr int gqa_tile_queries = 8;
inline constexpr int gqa_most_threads = 256;

struct GqaShape {
  std::int64_t batch, tokens, heads, kv_heads, head_size, past_rows, total_length;
  bool causal;
  std::int64_t window;  ///< 0 for none.
  // Null unless the cache is paged.
  const std::int32_t* block_table;
  std::int64_t pages, page_rows, table_width;
  // The division of work. It does not depend on the batch, so neither do a row's bits.
  int threads;  ///< Also the keys in a tile.
  std::int64_t query_tiles;
  std::int64_t splits;
  std::int64_t keys_per_split;

  __host__ __device__ bool first_prompt() const { return tokens == total_length; }
  bool has_empty_pool() const { return block_table != nullptr && pages == 0; }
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
  /// Of a token that sees no key from `end` on.
  __host__ __device__ std::int64_t first_visible(std::int64_t end) const {
    return window > 0 && end > window ? end - window : 0;
  }
  /// Where a head's key lies, counted in heads from the start of a present tensor, or -1 if its page is
  /// invalid.
  __device__ std::int64_t cache_row(std::int64_t row, std::int64_t head, std::int64_t key) const {
    if (block_table == nullptr) return (row * kv_heads + head) * present_rows() + key;
    const std::int64_t page = block_table[row * table_width + key / page_rows];
    return page < 0 || page >= pages ? -1 : (page * page_rows + key % page_rows) * kv_heads + head;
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

inline void read_gqa_scoring(const CallView& call, GqaShape& s) {
  const DType type = call.input("query").dtype();
  const std::int64_t window = call.int_attribute("local_window_size");
  const float softcap = call.float_attribute("softcap");
  const TensorView sink = call.optional_input("head_sink");
  const TensorView bias = call.optional_input("attention_bias");
  require(window == -1 || (window > 0 && s.causal), "local_window_size must be -1, or positive with causal");
  require(softcap >= 0 && std::isfinite(softcap), "softcap must be finite and not negative");
  require(!sink || sink.is(type, {s.heads}), "head_sink must be (N)");
  require(!bias || (bias.rank() == 4 &&
                    bias.is(type, {bias.extent(0) == 1 ? 1 : s.batch, bias.extent(1) == 1 ? 1 : s.heads,
                                   s.tokens, s.total_length})),
          "attention_bias must be (B or 1, N or 1, S, L)");
  s.window = std::max<std::int64_t>(window, 0);
}

inline void read_gqa_pages(const CallView& call, GqaShape& s) {
  const TensorView table = call.input("block_table");
  const TensorView pool = call.input("past_key");
  require(pool.rank() == 4 && pool.extent(1) > 0, "a paged past_key must have rank 4, and rows");
  s.pages = pool.extent(0);
  s.page_rows = pool.extent(1);
  for (const std::string kind : {"key", "value"}) {
    const TensorView past = call.input("past_" + kind);
    const TensorView present = call.output("present_" + kind);
    require(past.is(call.input("query").dtype(), {s.pages, s.page_rows, s.kv_heads, s.head_size}) &&
                present.is_like(past) && present.data<void>() == past.data<void>(),
            "a paged cache must be (pages, rows, K, H), and be updated in its own buffer");
  }
  s.table_width = table.rank() == 2 ? table.extent(1) : 0;
  require(table.is(DType::int32, {s.batch, s.table_width}) &&
              s.table_width >= ceil_div(s.total_length, s.page_rows),
          "block_table must be int32, with the pages of total_sequence_length for each batch row");
  s.block_table = table.data<std::int32_t>();
  s.past_rows = s.total_length;
}

inline void read_gqa_cache(const CallView& call, GqaShape& s) {
  const DType type = call.input("query").dtype();
  if (call.optional_input("past_key") || call.optional_input("past_value")) {
    const TensorView past = call.input("past_key");
    require(past.rank() == 4, "past_key must have rank 4");
    s.past_rows = past.extent(2);
    require(past.is(type, {s.batch, s.kv_heads, s.past_rows, s.head_size}) &&
                call.input("past_value").is_like(past),
            "past_key and past_value must be (B, K, C, H)");
  }
  require(s.first_prompt() || s.tokens <= 1 || s.batch <= 1, "a later prompt must have one batch row");
  require(call.output("present_key").is(type, {s.batch, s.kv_heads, s.present_rows(), s.head_size}) &&
              call.output("present_value").is_like(call.output("present_key")),
          "present_key and present_value must be (B, K, max(C, L), H)");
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

/// Checks all but the values of seqlens_k and block_table.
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
  require(call.input("seqlens_k").dtype() == DType::int32 && call.input("seqlens_k").size() == s.batch,
          "seqlens_k must be B elements of int32");
  require(total_length > 0 && total_length >= s.tokens,
          "total_sequence_length must be positive and at least S");
  require(call.output("output").is(type, {s.batch, s.tokens, s.heads * s.head_size}),
          "output must be (B, S, N * H)");
  (call.optional_input("block_table") ? read_gqa_pages : read_gqa_cache)(call, s);
  read_gqa_scoring(call, s);
  check_gqa_rotary_inputs(call, s);
  divide_gqa_work(s);
  return s;
}

}  // namespace conformance::inline CONFORMANCE_BUILD
