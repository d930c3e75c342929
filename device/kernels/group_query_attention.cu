#include <cmath>

#include "device/kernels/gqa_attention.cuh"
#include "device/kernels/gqa_cache.cuh"
#include "device/kernels/registry.cuh"

namespace conformance::inline CONFORMANCE_BUILD {
namespace {

// From the outputs' shapes, since total_sequence_length cannot be read yet.
std::size_t workspace_bytes(const CallView& call) {
  const TensorView output = call.output("output");
  const TensorView present = call.output("present_key");
  if (present.rank() != 4 || present.size() == 0 || output.size() == 0) return 0;
  const std::int64_t queries = output.size() / present.extent(3);
  const std::int64_t splits = most_gqa_splits(
      present.extent(1), queries / (present.extent(0) * present.extent(1)), present.extent(2));
  return static_cast<std::size_t>(output.size() * (1 + splits) + 2 * queries * splits) * sizeof(float);
}

/// Invalid lengths can be refused only from the host. In a graph the kernels leave such a row unwritten.
void check_lengths(const CallView& call, const GqaShape& shape) {
  std::vector<std::int32_t> last_rows(static_cast<std::size_t>(shape.batch));
  const TensorView on_device = call.input("seqlens_k");
  if (!read_back(last_rows.data(), on_device.data<void>(), on_device.bytes(), call.stream())) return;
  for (const std::int32_t last_row : last_rows) {
    require(shape.past_length(last_row) >= 0,
            "seqlens_k does not fit the past, the new tokens and total_sequence_length");
  }
}

template <class T>
void build_present(const CallView& call, const GqaShape& shape) {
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
                     call.workspace<float>(),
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
  const std::int64_t pairs =
      shape.batch * shape.tokens * (shape.heads + 2 * shape.kv_heads) * shape.head_size / 2;
  launch(wide ? append_kernel<T, 4> : append_kernel<T, 1>, flat_launch(pairs / (wide ? 4 : 1), call.stream()),
         shape, fresh);
}

template <class T>
void attend(const CallView& call, const GqaShape& shape) {
  const float scale = call.float_attribute("scale");
  const std::int64_t elements = shape.queries() * shape.head_size;
  auto* const workspace = call.workspace<float>();
  const Attention<T> problem{shape,
                             scale != 0 ? scale : 1.0F / std::sqrt(static_cast<float>(shape.head_size)),
                             call.input("seqlens_k").data<std::int32_t>(),
                             workspace,
                             call.output("present_key").data<T>(),
                             call.output("present_value").data<T>(),
                             workspace + elements,
                             reinterpret_cast<Pack<float, 2>*>(workspace + elements * (1 + shape.splits)),
                             call.output("output").data<T>()};
  launch(
      vector_aligned(problem.keys, problem.values) ? attention_kernel<T, true> : attention_kernel<T, false>,
      LaunchShape{
          .grid = static_cast<unsigned>(shape.batch * shape.kv_heads * shape.splits * shape.query_tiles),
          .block = static_cast<unsigned>(shape.threads),
          .stream = call.stream(),
          .shared_bytes = AttentionScratch{shape.threads}.size() * sizeof(float),
          .early_start = true},
      problem);
  launch(merge_kernel<T>,
         LaunchShape{.grid = static_cast<unsigned>(ceil_div(elements, merge_columns)),
                     .block = dim3(merge_columns,
                                   static_cast<unsigned>(std::min<std::int64_t>(shape.splits, merge_lanes))),
                     .stream = call.stream(),
                     .early_start = true},
         problem);
}

void run(const CallView& call) {
  const GqaShape shape = read_gqa_shape(call);
  if (shape.queries() * shape.head_size > merge_columns * int32_limit / 2) {
    throw Unsupported("query is too large for one grid");
  }
  dispatch_float(call.input("query").dtype(), [&]<class T>(T) {
    if (shape.batch == 0) return;
    check_lengths(call, shape);
    build_present<T>(call, shape);
    if (shape.tokens > 0) attend<T>(call, shape);
  });
}

const Builtin<run, workspace_bytes> registration("group_query_attention");

}  // namespace
}  // namespace conformance::inline CONFORMANCE_BUILD
