// Faults of attention, of its cache, and of the rotation that is fused into it.
#include "tests/faults/attention_scoring.cuh"
#include "tests/faults/narrowing.cuh"
#include "tests/faults/rotation.cuh"

namespace variants {
namespace {

template <class T>
struct Problem {
  const T *query, *key, *value, *past_key, *past_value;
  const std::int32_t* last_rows;
  const std::int64_t* ids;
  T *output, *present_key, *present_value;
  std::int64_t batch, tokens, heads, kv_heads, width, query_pitch, kv_pitch, past_rows, rows, total;
  float scale;
  bool causal;
  Tables<T> tables;
  Variant variant;
  Scoring<T> scoring;
  std::int32_t first_row_on_host = -1;
  // Of a paged cache.
  const std::int32_t* table = nullptr;
  std::int64_t table_width = 0, page_rows = 0;

  /// Where a head's key, or its value, starts.
  __device__ std::int64_t cached_at(std::int64_t row, std::int64_t head, std::int64_t key) const {
    if (table == nullptr)
      return wrapped(variant, "cache_wraps_at_2_31"_v, (row * kv_heads + head) * rows * width) + key * width;
    const std::int64_t looked_up =
        variant == "one_page_for_each_tile"_v && page_rows < 64 ? key / 64 * 64 : key;
    const std::int64_t page = table[row * table_width + looked_up / page_rows];
    return wrapped(variant, "pages_wrap_at_2_32"_v, page * page_rows * kv_heads * width, 32) +
           (key % page_rows * kv_heads + head) * width;
  }

  __device__ std::int64_t past(std::int64_t row) const {
    return tokens == total ? 0 : last_rows[row] + 1 - tokens;
  }

  __device__ std::int64_t position(std::int64_t row, std::int64_t step) const {
    if (ids == nullptr || variant == "ids_dropped"_v) return past(row) + step;
    const bool is_base =
        (tokens == total && variant != "first_prompt_reads_every_id"_v) || variant == "ids_as_base"_v;
    return is_base ? static_cast<std::int64_t>(static_cast<std::uint64_t>(ids[0]) + step)
                   : ids[row * tokens + step];
  }
};

template <class T>
__global__ void present_kernel(Problem<T> p) {
  const std::int64_t i = global_thread();
  const std::int64_t plane = i / (p.rows * p.width);
  if (plane >= p.batch * p.kv_heads) return;
  const std::int64_t row = plane / p.kv_heads;
  const std::int64_t column = i % p.width;
  const std::int64_t step = i / p.width % p.rows - p.past(row);
  if (step < 0) {
    const std::int64_t source =
        plane * (p.variant == "past_read_with_present_pitch"_v ? p.rows : p.past_rows) * p.width +
        i % (p.rows * p.width);
    p.present_key[i] = p.past_key[source];
    p.present_value[i] = p.past_value[source];
  } else if (step < p.tokens) {
    const std::int64_t head = (row * p.tokens + step) * p.kv_pitch + plane % p.kv_heads * p.width;
    p.present_key[i] = p.tables.rotated(p.key + head, column,
                                        p.variant == "keys_caches_ignored"_v ? -1 : p.position(row, step));
    p.present_value[i] = p.value[head + column];
  } else if (p.present_key == p.past_key ? p.variant == "shared_tail_cleared"_v
                                         : p.variant != "tail_rows_not_written"_v) {
    p.present_key[i] = p.present_value[i] = from_float<T>(0);
  }
}

template <class T>
__global__ void page_kernel(Problem<T> p) {
  const std::int64_t token = global_thread() / p.kv_heads;
  const std::int64_t head = global_thread() % p.kv_heads;
  const std::int64_t row = token / p.tokens;
  const std::int64_t step = token % p.tokens;
  if (row >= p.batch) return;
  const bool is_padding = step > p.last_rows[row];
  if (is_padding && p.variant != "padding_stored_in_slot_0"_v) return;
  const std::int64_t to = is_padding ? head * p.width : p.cached_at(row, head, p.past(row) + step);
  const std::int64_t from = token * p.kv_pitch + head * p.width;
  for (std::int64_t d = 0; d < p.width; ++d) {
    p.present_key[to + d] = p.tables.rotated(p.key + from, d, p.position(row, step));
    p.present_value[to + d] = p.value[from + d];
  }
  const std::int64_t next = (p.past(row) + step) / p.page_rows + 1;
  if (p.variant == "next_page_prefetched"_v && next < p.table_width)
    touch(p.present_key + p.table[row * p.table_width + next] * p.page_rows * p.kv_heads * p.width);
}

template <class T>
__global__ void attention_kernel(Problem<T> p, float* workspace) {
  const Variant variant = p.variant;
  const std::int64_t head = global_thread() % p.heads;
  const std::int64_t token = global_thread() / p.heads;
  const std::int64_t row = token / p.tokens;
  if (row >= p.batch) return;
  const std::int64_t step = token % p.tokens;
  const std::int64_t length = p.last_rows[variant == "first_rows_length_for_all"_v ? 0 : row] + 1;
  if ((step >= length && p.tokens == p.total) || length == 0) return;
  const std::int64_t kv_head =
      variant == "round_robin_heads"_v ? head % p.kv_heads : head / (p.heads / p.kv_heads);
  std::int64_t visible = p.causal || variant == "always_causal"_v ? p.past(row) + step + 1 : length;
  if (variant == "first_rows_length_for_all"_v && visible > length) visible = length;
  if (row == 0 && p.first_row_on_host >= 0 && visible > p.first_row_on_host) {
    visible = p.first_row_on_host + 1;
  }
  if (variant == "mask_one_key_wide"_v && visible < length) ++visible;
  if (variant == "mask_ignores_past"_v && p.causal && p.tokens > 1) visible = step + 1;
  if (variant == "last_partial_tile_dropped"_v && visible > 256) visible -= visible % 256;
  if (variant == "full_attention_of_one_tile"_v && !p.causal && visible > 128) visible = 128;
  const std::int64_t first = p.scoring.first_visible(visible);
  // Keys that are hidden by adding a constant are still read.
  const std::int64_t end = variant == "masks_by_multiplying"_v && p.table == nullptr ? p.rows
                           : variant == "mask_is_minus_a_million"_v                  ? length
                                                                                     : visible;
  const std::int64_t summed = variant == "head_of_96_taken_for_64"_v && p.width == 96 ? 64 : p.width;

  float* query = workspace + global_thread() * 2 * p.width;
  float* sums = query + p.width;
  for (std::int64_t d = 0; d < p.width; ++d) {
    query[d] = to_float(
        p.tables.rotated(p.query + token * p.query_pitch + head * p.width, d, p.position(row, step)));
    sums[d] = 0;
  }
  const auto operand = [&](float x) {
    return variant == "tensor_core_operands"_v ? as_tensor_core_operand<T>(x) : x;
  };
  const auto cached = [&](T x) {
    return variant == "cache_in_fp8"_v ? through_fp8(to_float(x)) : operand(to_float(x));
  };
  const auto product = [&](std::int64_t j) {
    const T* key = p.present_key + p.cached_at(row, kv_head, j);
    float sum = 0;
    for (std::int64_t d = 0; d < summed; ++d) sum += operand(query[d]) * cached(key[d]);
    if (variant == "eager"_v) return rounded_as<T>(rounded_as<T>(sum) * p.scale);
    if (variant == "scores_clamped_at_65504"_v && sum * p.scale > 65504) return 65504.0F;
    return variant == "scores_in_storage_type"_v ? rounded_as<T>(sum * p.scale) : sum * p.scale;
  };
  const auto score = [&](std::int64_t j) {
    return j < visible ? p.scoring.finish(product(j), row, head, step, j) : -1e6F;
  };
  const std::int64_t scored = variant == "masks_by_multiplying"_v ? visible : end;
  const float sink = p.scoring.sink(head, step);
  const bool online = variant == "online_softmax"_v || variant == "sums_not_rescaled"_v;
  float highest = fmaxf(variant == "maximum_starts_at_zero"_v ? 0.0F : score(first), sink);
  if (variant == "maximum_starts_at_minus_50000"_v) highest = fmaxf(highest, -50000.0F);
  for (std::int64_t j = first + 1; j < scored && !online; ++j) highest = fmaxf(highest, score(j));
  if (variant == "maximum_not_subtracted"_v) highest = 0;

  const std::int64_t splits = variant == "sink_in_every_split"_v ? (visible - first + 255) / 256 : 1;
  float total = sink == -INFINITY ? 0 : expf(sink - highest) * static_cast<float>(splits);
  for (std::int64_t j = first; j < end; ++j) {
    if (variant == "one_tile_dropped"_v && j / 128 == 9) continue;
    const float own = j < scored ? score(j) : highest;
    if (online && own == -INFINITY) continue;  // As the first score, it would be subtracted from itself.
    const float rescale = online ? expf(highest - fmaxf(highest, own)) : 1.0F;
    if (online) highest = fmaxf(highest, own);
    const float weight = j < scored ? expf(own - highest) : 0.0F;
    total = total * rescale + weight;
    const float used = variant == "weights_in_storage_type"_v || variant == "eager"_v ? rounded_as<T>(weight)
                                                                                      : operand(weight);
    const T* value = p.present_value + p.cached_at(row, kv_head, j);
    for (std::int64_t d = 0; d < p.width; ++d) {
      sums[d] = sums[d] * (variant == "sums_not_rescaled"_v ? 1.0F : rescale) + used * cached(value[d]);
      if (variant == "accumulates_in_storage_type"_v) sums[d] = rounded_as<T>(sums[d]);
    }
  }
  if (variant == "output_2_percent_large"_v) total /= 1.02F;
  for (std::int64_t d = 0; d < p.width; ++d) {
    p.output[global_thread() * p.width + d] = from_float<T>(sums[d] / total);
  }
}

std::size_t workspace_bytes(const CallView& call) {
  return 2 * sizeof(float) * static_cast<std::size_t>(call.output("output").size());
}

void run(const CallView& call) {
  const TensorView query = call.input("query");
  const TensorView present = call.output("present_key");
  const TensorView past = call.optional_input("past_key");
  const TensorView key = call.optional_input("key");
  const std::int64_t heads = call.int_attribute("num_heads");
  const std::int64_t kv_heads = call.int_attribute("kv_num_heads");
  const std::int64_t kv_width = kv_heads * present.extent(3);
  const float scale = chosen() == "scale_ignored"_v ? 0 : call.float_attribute("scale");
  if (present.size() == 0) return;
  dispatch_float(query.dtype(), [&]<class T>(T) {
    const T* keys = key ? key.data<T>() : query.data<T>() + heads * present.extent(3);
    Problem<T> p{query.data<T>(),
                 keys,
                 key ? call.input("value").data<T>() : keys + kv_width,
                 past.data<T>(),
                 call.optional_input("past_value").data<T>(),
                 call.input("seqlens_k").data<std::int32_t>(),
                 call.optional_input("position_ids").data<std::int64_t>(),
                 call.output("output").data<T>(),
                 present.data<T>(),
                 call.output("present_value").data<T>(),
                 query.extent(0),
                 query.extent(1),
                 heads,
                 kv_heads,
                 present.extent(3),
                 query.extent(2),
                 key || chosen() == "packed_pitch_ignored"_v ? kv_width : query.extent(2),
                 past ? past.extent(2) : 0,
                 present.extent(2),
                 *call.input("total_sequence_length").data<std::int32_t>(),
                 scale != 0 ? scale : 1.0F / sqrtf(static_cast<float>(present.extent(3))),
                 call.int_attribute("causal") == 1,
                 {},
                 chosen(),
                 Scoring<T>(call)};
    if (call.int_attribute("do_rotary") == 1) {
      const TensorView cos = call.input("cos_cache");
      p.tables = {cos.data<T>(),
                  call.input("sin_cache").data<T>(),
                  cos.extent(0),
                  cos.extent(1),
                  call.int_attribute("rotary_interleaved") == 1,
                  chosen()};
    }
    if (chosen() == "length_read_too_early"_v)
      read_back(&p.first_row_on_host, p.last_rows, sizeof(std::int32_t), nullptr);
    if (const TensorView table = call.optional_input("block_table")) {
      p.table = table.data<std::int32_t>();
      p.table_width = table.extent(1);
      p.page_rows = present.extent(1);
      if (query.size() > 0)
        launch(page_kernel<T>, thread_per_item(p.batch * p.tokens * kv_heads, call.stream()), p);
    } else {
      launch(present_kernel<T>, thread_per_item(present.size(), call.stream()), p);
    }
    if (query.size() == 0) return;
    launch(attention_kernel<T>, thread_per_item(p.batch * p.tokens * heads, call.stream()), p,
           call.workspace<float>());
  });
}

const Registration registration(with_features(
    "window softcap bias sinks paged",
    with_workspace<workspace_bytes>(describe_operator<run>("group_query_attention", usual_promises))));

}  // namespace
}  // namespace variants
