#include "reference/operators/gqa_layout.hpp"

namespace conformance {

GqaLayout::GqaLayout(const Call& call)
    : packed(!call.has("key")), heads(call.integer("num_heads")), kv_heads(call.integer("kv_num_heads")) {
  reject_if(heads <= 0 || kv_heads <= 0 || heads > 0x7FFFFFFF, "a head count is not a positive int32");
  reject_if(heads % kv_heads != 0, "num_heads is not a multiple of kv_num_heads");
  reject_if(call.integer("causal") != 0 && call.integer("causal") != 1, "causal is not 0 or 1");
  reject_if(call.has("key") != call.has("value"), "only one of key and value is given");
  reject_if(call.has("past_key") != call.has("past_value"), "only one of past_key and past_value is given");
  reject_if(call.has("cos_cache") != call.has("sin_cache"), "only one of the caches is given");
  read_new_tokens(call);
  if (call.has("past_key")) {
    const Shape& past = call.input("past_key").shape;
    past_rows = past.size() == 4 ? past[2] : 0;
    reject_if(past != Shape{batch, kv_heads, past_rows, head_size} || call.input("past_value").shape != past,
              "past_key and past_value are not (B, K, C, H) with one C");
  }
  read_lengths(call);
  check_rotary_inputs(call);
}

void GqaLayout::read_new_tokens(const Call& call) {
  const Tensor& query = call.input("query");
  reject_if(query.rank() != 3, "query's rank is not 3");
  batch = query.shape[0];
  tokens = query.shape[1];
  const std::int64_t held_heads = packed ? heads + 2 * kv_heads : heads;
  head_size = query.shape[2] / held_heads;
  reject_if(query.shape[2] % held_heads != 0, "query's last axis is not a whole number of heads");
  reject_if(head_size == 0 || head_size % 8 != 0, "the head size is not a positive multiple of 8");
  const Shape own{batch, tokens, kv_heads * head_size};
  reject_if(!packed && (call.input("key").shape != own || call.input("value").shape != own),
            "key or value is not (B, S, K * H)");
}

void GqaLayout::read_lengths(const Call& call) {
  const Tensor& total = call.input("total_sequence_length");
  const Tensor& last_rows = call.input("seqlens_k");
  reject_if(last_rows.size() != batch, "seqlens_k does not have B elements");
  reject_if(total.size() != 1 || total.rank() > 1 || !total.has_contents(),
            "total_sequence_length is not one element");
  total_length = total.integer_at(0);
  reject_if(total_length <= 0, "total_sequence_length is not positive");
  reject_if(total_length < tokens, "total_sequence_length is below S");
  reject_if(tokens > 1 && !first_prompt() && batch > 1, "a later prompt has more than one batch row");
  if (!last_rows.has_contents()) return;
  lengths = last_rows.integers(0, batch);
  for (std::int64_t& length : lengths) ++length;
  for (std::int64_t row = 0; row < batch; ++row) {
    reject_if(length(row) < 1 || length(row) > total_length,
              "seqlens_k is outside [0, total_sequence_length)");
    reject_if(past_length(row) < 0, "seqlens_k counts fewer tokens than are new");
    reject_if(past_length(row) > past_rows, "seqlens_k counts more past tokens than past_key has");
  }
}

void GqaLayout::check_rotary_inputs(const Call& call) const {
  reject_if(call.flag("do_rotary") && !call.has("cos_cache"), "do_rotary needs the caches");
  reject_if(call.has("position_ids") && call.input("position_ids").shape != Shape{batch, tokens},
            "position_ids is not (B, S)");
  if (!call.has("cos_cache")) return;
  const Tensor& cos = call.input("cos_cache");
  const Tensor& sin = call.input("sin_cache");
  reject_if(cos.rank() != 2 || sin.rank() != 2, "the caches' rank is not 2");
  reject_if(head_size % 16 != 0, "with caches, the head size is not a multiple of 16");
  reject_if(std::min(cos.shape[0], sin.shape[0]) < total_length,
            "the caches have fewer rows than total_sequence_length");
  reject_if(cos.shape[1] != sin.shape[1], "the caches differ in width");
  reject_if(cos.shape[1] > head_size / 2 || cos.shape[1] % 8 != 0,
            "the caches' width exceeds H/2 or is not a multiple of 8");
}

}  // namespace conformance
