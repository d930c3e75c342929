// The stages of group_query_attention, for other kernels to build on.
#pragma once

#include "device/kernels/gqa_attention.cuh"

namespace conformance::inline CONFORMANCE_BUILD {

inline constexpr const char* gqa_features = "window softcap bias sinks paged";

/// Enough for `most_gqa_splits`.
std::size_t gqa_workspace_bytes(const CallView& call);
void run_gqa(const CallView& call);

/// Checks the lengths and builds the present tensors. The queries may go to the workspace, rotated.
void prepare_gqa(const CallView& call, const GqaShape& shape, bool with_queries);
void merge_gqa_splits(const CallView& call, const GqaShape& shape);

template <class T>
Attention<T> describe_attention(const CallView& call, const GqaShape& shape) {
  const float scale = call.float_attribute("scale");
  const std::int64_t elements = shape.queries() * shape.head_size;
  auto* const workspace = call.workspace<float>();
  Attention<T> problem{shape,
                       scale != 0 ? scale : 1.0F / std::sqrt(static_cast<float>(shape.head_size)),
                       call.input("seqlens_k").data<std::int32_t>(),
                       workspace,
                       call.output("present_key").data<T>(),
                       call.output("present_value").data<T>(),
                       workspace + elements,
                       reinterpret_cast<Pack<float, 2>*>(workspace + elements * (1 + shape.splits)),
                       call.output("output").data<T>()};
  problem.softcap = call.float_attribute("softcap");
  problem.sinks = call.optional_input("head_sink").data<T>();
  problem.has_zero_sink = call.int_attribute("smooth_softmax") == 1;
  if (const TensorView bias = call.optional_input("attention_bias")) {
    problem.bias = bias.data<T>();
    problem.bias_row_pitch = bias.extent(0) > 1 ? bias.stride(0) : 0;
    problem.bias_head_pitch = bias.extent(1) > 1 ? bias.stride(1) : 0;
  }
  return problem;
}

}  // namespace conformance::inline CONFORMANCE_BUILD
