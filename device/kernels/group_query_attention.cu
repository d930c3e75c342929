#include <cmath>
#include <map>

#include "device/kernels/gqa_cache.cuh"
#include "device/kernels/gqa_stages.cuh"
#include "device/kernels/registry.cuh"

namespace conformance::inline CONFORMANCE_BUILD {
namespace {

void check_pages(const GqaShape& shape, const std::vector<std::int32_t>& last_rows,
                 const std::vector<std::int32_t>& table) {
  std::map<std::int32_t, int> users;
  std::vector<std::int32_t> written;
  for (std::int64_t row = 0; row < shape.batch; ++row) {
    const std::int64_t last_row = last_rows[static_cast<std::size_t>(row)];
    const std::int64_t past = shape.past_length(last_row);
    const std::int64_t first = shape.first_visible(past + 1);
    for (std::int64_t key = first; key <= last_row; key += shape.page_rows - key % shape.page_rows) {
      const std::int32_t page =
          table[static_cast<std::size_t>(row * shape.table_width + key / shape.page_rows)];
      require(page >= 0 && page < shape.pages, "block_table must name pages of the cache");
      ++users[page];
      if (shape.tokens > 0 && key / shape.page_rows >= past / shape.page_rows) written.push_back(page);
    }
  }
  for (const std::int32_t page : written)
    require(users[page] == 1, "a page that takes a new token must be named once");
}

/// Invalid lengths and pages can be refused only from the host. In a graph the kernels stay within their
/// tensors.
void check_lengths(const CallView& call, const GqaShape& shape) {
  const auto last_rows = integers_on_host(call.input("seqlens_k"), call.stream());
  if (!last_rows) return;
  for (const std::int32_t last_row : *last_rows) {
    require(shape.past_length(last_row) >= 0 || (shape.block_table != nullptr && last_row == -1),
            "seqlens_k does not fit the past, the new tokens and total_sequence_length");
  }
  if (shape.block_table == nullptr) return;
  if (const auto table = integers_on_host(call.input("block_table"), call.stream()))
    check_pages(shape, *last_rows, *table);
}

template <class T>
void build_present(const CallView& call, const GqaShape& shape, bool with_queries) {
  const auto* last_rows = call.input("seqlens_k").data<std::int32_t>();
  for (const std::string kind : {"key", "value"}) {
    const T* past = call.optional_input("past_" + kind).data<T>();
    const TensorView present = call.output("present_" + kind);
    if (past == present.data<T>() || shape.present_rows() == shape.tokens) continue;
    const bool wide = vector_aligned(past, present.data<T>());
    launch(wide ? carry_kernel<T, 8> : carry_kernel<T, 1>,
           flat_launch(present.size() / (wide ? 8 : 1), call.stream()), shape, last_rows, past,
           present.data<T>());
  }
  if (shape.tokens == 0) return;

  const TensorView query = call.input("query");
  const std::int64_t kv_width = shape.kv_heads * shape.head_size;
  const bool packed = !call.optional_input("key");
  const T* key = packed ? query.data<T>() + shape.heads * shape.head_size : call.input("key").data<T>();
  const T* value = packed ? key + kv_width : call.input("value").data<T>();
  const std::int64_t kv_pitch = packed ? query.extent(2) : kv_width;
  NewTokens<T> fresh{query.data<T>(),
                     key,
                     value,
                     query.extent(2),
                     kv_pitch,
                     last_rows,
                     nullptr,
                     {},
                     with_queries ? call.workspace<float>() : nullptr,
                     call.output("present_key").data<T>(),
                     call.output("present_value").data<T>()};
  if (call.int_attribute("do_rotary") == 1) {
    const TensorView cos = call.input("cos_cache");
    const TensorView sin = call.input("sin_cache");
    fresh.ids = call.optional_input("position_ids").data<std::int64_t>();
    fresh.rotation = {cos.data<T>(), sin.data<T>(), std::min(cos.extent(0), sin.extent(0)), cos.extent(1),
                      call.int_attribute("rotary_interleaved") == 1};
  }
  const bool wide = vector_aligned(query.data<T>(), key, value, fresh.present_key, fresh.present_value,
                                   fresh.rotation.cos, fresh.rotation.sin);
  const std::int64_t pairs = shape.batch * shape.tokens *
                             (shape.heads + 2 * shape.kv_heads - fresh.skipped_heads(shape)) *
                             shape.head_size / 2;
  launch(wide ? append_kernel<T, 4> : append_kernel<T, 1>, flat_launch(pairs / (wide ? 4 : 1), call.stream()),
         shape, fresh);
}

template <class T>
void attend(const CallView& call, const GqaShape& shape) {
  const Attention<T> problem = describe_attention<T>(call, shape);
  const bool aligned = vector_aligned(problem.keys, problem.values);
  const auto plain = aligned ? attention_kernel<T, true, true> : attention_kernel<T, false, true>;
  const auto general = aligned ? attention_kernel<T, true, false> : attention_kernel<T, false, false>;
  launch(problem.is_plain() ? plain : general,
         LaunchShape{
             .grid = static_cast<unsigned>(shape.batch * shape.kv_heads * shape.splits * shape.query_tiles),
             .block = static_cast<unsigned>(shape.threads),
             .stream = call.stream(),
             .shared_bytes = AttentionScratch{shape.threads}.size() * sizeof(float),
             .early_start = true},
         problem);
}

}  // namespace

// From the outputs' shapes, since total_sequence_length cannot be read yet.
std::size_t gqa_workspace_bytes(const CallView& call) {
  const TensorView output = call.output("output");
  const TensorView present = call.output("present_key");
  if (present.rank() != 4 || present.size() == 0 || output.size() == 0) return 0;
  const TensorView table = call.optional_input("block_table");
  if (table && (table.rank() != 2 || table.size() == 0)) return 0;
  const std::int64_t kv_heads = present.extent(table ? 2 : 1);
  const std::int64_t keys = table ? table.extent(1) * present.extent(1) : present.extent(2);
  const std::int64_t queries = output.size() / present.extent(3);
  const std::int64_t splits =
      most_gqa_splits(kv_heads, queries / ((table ? table : present).extent(0) * kv_heads), keys);
  return static_cast<std::size_t>(output.size() * (1 + splits) + 2 * queries * splits) * sizeof(float);
}

void prepare_gqa(const CallView& call, const GqaShape& shape, bool with_queries) {
  check_lengths(call, shape);
  if (shape.has_empty_pool()) return;
  dispatch_float(call.input("query").dtype(),
                 [&]<class T>(T) { build_present<T>(call, shape, with_queries); });
}

void merge_gqa_splits(const CallView& call, const GqaShape& shape) {
  dispatch_float(call.input("query").dtype(), [&]<class T>(T) {
    launch(
        merge_kernel<T>,
        LaunchShape{.grid = static_cast<unsigned>(ceil_div(shape.queries() * shape.head_size, merge_columns)),
                    .block = dim3(merge_columns,
                                  static_cast<unsigned>(std::min<std::int64_t>(shape.splits, merge_lanes))),
                    .stream = call.stream(),
                    .early_start = true},
        describe_attention<T>(call, shape));
  });
}

void run_gqa(const CallView& call) {
  const GqaShape shape = read_gqa_shape(call);
  if (shape.queries() * shape.head_size > merge_columns * int32_limit / 2) {
    throw Unsupported("query is too large for one grid");
  }
  dispatch_float(call.input("query").dtype(), [&]<class T>(T) {
    if (shape.batch == 0) return;
    prepare_gqa(call, shape, true);
    if (shape.tokens == 0 || shape.has_empty_pool()) return;
    attend<T>(call, shape);
    merge_gqa_splits(call, shape);
  });
}

namespace {
const Builtin<run_gqa, gqa_workspace_bytes> registration("group_query_attention", {.features = gqa_features});
}  // namespace

}  // namespace conformance::inline CONFORMANCE_BUILD
