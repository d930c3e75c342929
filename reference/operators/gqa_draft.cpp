#include "reference/operators/gqa_draft.hpp"

namespace conformance {
namespace {

std::int64_t integer_of(const Draft& draft, const char* attribute) {
  return std::get<std::int64_t>(draft.attributes.at(attribute));
}

std::int64_t total_length_of(const Draft& draft) {
  const std::string& contents = draft.inputs.at("total_sequence_length").contents;
  return std::stoll(contents.substr(contents.find('[') + 1));
}

void draw_pages(Draft& draft, Dice& dice) {
  if (!draft.inputs.contains("past_key")) return;
  Shape pool = draft.inputs.at("past_key").shape;
  const std::int64_t batch = pool[0];
  const std::int64_t rows = dice.extent(32);
  const std::int64_t width = (total_length_of(draft) - 1) / rows + dice.between(1, 2);
  pool = {batch * width + dice.between(0, 2), rows, pool[1], pool[3]};
  draft.inputs.at("past_key").shape = draft.inputs.at("past_value").shape = pool;
  draft.inputs["block_table"] = {{DType::int32, {batch, width}}, cycle_of(dice.permutation(pool[0]))};
  draft.aliases = {{"present_key", "past_key"}, {"present_value", "past_value"}};
  if (dice.one_in(4)) draft.inputs.at("seqlens_k").contents = cycle_of({total_length_of(draft) - 1, -1});
}

}  // namespace

Draft draw_gqa(Dice& dice) {
  const DType type = dice.float_type();
  const bool rotates = dice.one_in(2);
  const std::int64_t kv_heads = dice.extent(3);
  const std::int64_t heads = kv_heads * dice.extent(10);
  const std::int64_t width = (rotates ? 16 : 8) * dice.extent(6);
  const std::int64_t tokens = dice.one_in(2) ? 1 : dice.extent(20);
  const std::int64_t past = dice.one_in(3) ? 0 : dice.extent(600 / tokens);
  const std::int64_t total = tokens + past;
  const std::int64_t batch = past > 0 && tokens > 1 ? 1 : dice.count(3);
  const std::int64_t capacity = dice.pick({past, total, total + 3});
  const std::int64_t shortest = past > 0 ? tokens - 1 : 0;
  const std::vector<std::int64_t> last_rows{dice.one_in(2) ? total - 1 : dice.between(shortest, total - 1),
                                            dice.between(shortest, total - 1), total - 1};
  const bool packed = dice.one_in(3);
  Draft draft{{{"num_heads", heads},
               {"kv_num_heads", kv_heads},
               {"causal", dice.one_in(4) ? 0 : 1},
               {"scale", dice.pick({0.0, 0.0, 1.0, -0.125})},
               {"do_rotary", rotates ? 1 : 0},
               {"rotary_interleaved", dice.between(0, 1)}},
              {{"query", {{type, {batch, tokens, (heads + (packed ? 2 * kv_heads : 0)) * width}}}},
               {"seqlens_k", {{DType::int32, {batch}}, cycle_of(last_rows)}},
               {"total_sequence_length", {{DType::int32, {1}}, cycle_of({total})}}}};
  if (!packed) draft.inputs["key"] = draft.inputs["value"] = {{type, {batch, tokens, kv_heads * width}}};
  if (past > 0 || dice.one_in(2)) {
    draft.inputs["past_key"] = draft.inputs["past_value"] = {{type, {batch, kv_heads, capacity, width}}};
    if (capacity >= total && dice.one_in(2)) {
      draft.aliases = {{"present_key", "past_key"}, {"present_value", "past_value"}};
    }
  }
  if (!rotates) return draft;
  draft.inputs["cos_cache"] =
      draft.inputs["sin_cache"] = {{type, {total + dice.between(0, 2), 8 * dice.between(1, width / 16)}},
                                   dice.one_in(5) ? "" : uniform_in(-1, 1)};
  if (dice.one_in(2)) {
    draft.inputs["position_ids"] = {{DType::int64, {batch, tokens}},
                                    uniform_in(dice.one_in(6) ? -2 : 0, static_cast<double>(past))};
  }
  return draft;
}

void draw_gqa_feature(const std::string& feature, Draft& draft, Dice& dice) {
  const TensorSpec query = draft.inputs.at("query");
  const std::int64_t heads = integer_of(draft, "num_heads");
  if (feature == "window" && integer_of(draft, "causal") == 1)
    draft.attributes["local_window_size"] = dice.extent(total_length_of(draft) + 1);
  if (feature == "softcap") draft.attributes["softcap"] = dice.pick({0.5, 3.0, 30.0, 50.0});
  if (feature == "sinks" && dice.one_in(4)) {
    draft.attributes["smooth_softmax"] = 1;
  } else if (feature == "sinks") {
    draft.inputs["head_sink"] = {{query.dtype, {heads}}};
  }
  if (feature == "bias") {
    draft.inputs["attention_bias"] = {{query.dtype,
                                       {dice.one_in(2) ? 1 : query.shape[0], dice.one_in(2) ? 1 : heads,
                                        query.shape[1], total_length_of(draft)}},
                                      dice.pick({"", "", R"("fill": {"choice": [0, 0, "-inf"]})",
                                                 R"("fill": {"choice": [0, 0, "-max"]})"})};
  }
  if (feature == "paged") draw_pages(draft, dice);
}

}  // namespace conformance
