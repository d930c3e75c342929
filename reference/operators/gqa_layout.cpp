#include "reference/operators/gqa_layout.hpp"

#include <cmath>

namespace conformance {

GqaLayout::GqaLayout(const Call& call)
    : packed(!call.has("key")),
      paged(call.has("block_table")),
      window(call.integer("local_window_size")),
      heads(call.integer("num_heads")),
      kv_heads(call.integer("kv_num_heads")) {
  reject_if(heads <= 0 || kv_heads <= 0 || heads > 0x7FFFFFFF, "a head count is not a positive int32");
  reject_if(heads % kv_heads != 0, "num_heads is not a multiple of kv_num_heads");
  reject_if(call.integer("causal") != 0 && call.integer("causal") != 1, "causal is not 0 or 1");
  reject_if(call.has("key") != call.has("value"), "only one of key and value is given");
  reject_if(call.has("past_key") != call.has("past_value"), "only one of past_key and past_value is given");
  reject_if(call.has("cos_cache") != call.has("sin_cache"), "only one of the caches is given");
  read_new_tokens(call);
  if (call.has("past_key") && !paged) {
    const Shape& past = call.input("past_key").shape;
    past_rows = past.size() == 4 ? past[2] : 0;
    reject_if(past != Shape{batch, kv_heads, past_rows, head_size} || call.input("past_value").shape != past,
              "past_key and past_value are not (B, K, C, H) with one C");
  }
  read_lengths(call);
  if (paged) read_pages(call);
  check_scoring(call);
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
  reject_if(tokens > 1 && !first_prompt() && batch > 1 && !paged,
            "a later prompt has more than one batch row");
  if (!last_rows.has_contents()) return;
  lengths = last_rows.integers(0, batch);
  for (std::int64_t& length : lengths) ++length;
  for (std::int64_t row = 0; row < batch; ++row) {
    reject_if(length(row) < (paged ? 0 : 1) || length(row) > total_length,
              "seqlens_k is outside [0, total_sequence_length)");
    reject_if(past_length(row) < 0, "seqlens_k counts fewer tokens than are new");
    reject_if(!paged && past_length(row) > past_rows, "seqlens_k counts more past tokens than past_key has");
  }
}

void GqaLayout::read_pages(const Call& call) {
  const Shape& pool = call.input("past_key").shape;
  const Tensor& table = call.input("block_table");
  reject_if(pool.size() != 4 || pool != Shape{pool[0], pool[1], kv_heads, head_size} || pool[1] == 0 ||
                call.input("past_value").shape != pool,
            "past_key and past_value are not (pages, rows, K, H)");
  reject_if(!call.shared.contains("present_key") || !call.shared.contains("present_value"),
            "a paged cache is not updated in its own buffer");
  page_rows = pool[1];
  reject_if(table.rank() != 2 || table.shape[0] != batch || table.shape[1] <= (total_length - 1) / page_rows,
            "block_table does not have the pages of total_sequence_length for each batch row");
  table_width = table.shape[1];
  if (!table.has_contents() || std::ssize(lengths) != batch) return;
  block_table = table.integers(0, table.size());
  const std::map<std::int64_t, int> users = pages_in_use();
  reject_if(!users.empty() && (users.begin()->first < 0 || users.rbegin()->first >= pool[0]),
            "block_table names a page outside the cache");
  for (std::int64_t row = 0; row < batch; ++row) {
    for (std::int64_t key = past_length(row); key < length(row); ++key)
      reject_if(users.at(page_of(row, key)) > 1, "a page that takes a new token is named twice");
  }
}

std::map<std::int64_t, int> GqaLayout::pages_in_use() const {
  std::map<std::int64_t, int> users;
  for (std::int64_t row = 0; row < batch; ++row) {
    for (std::int64_t key = first_read(row); key < length(row); key += page_rows - key % page_rows)
      ++users[page_of(row, key)];
  }
  return users;
}

void GqaLayout::check_scoring(const Call& call) const {
  reject_if(window != -1 && (window < 1 || !call.flag("causal")),
            "local_window_size is neither -1, nor positive with causal");
  reject_if(call.real("softcap") < 0 || !std::isfinite(call.real("softcap")),
            "softcap is negative or not finite");
  reject_if(call.has("head_sink") && call.input("head_sink").shape != Shape{heads}, "head_sink is not (N)");
  if (!call.has("attention_bias")) return;
  const Shape& bias = call.input("attention_bias").shape;
  reject_if(bias.size() != 4 || (bias[0] != batch && bias[0] != 1) || (bias[1] != heads && bias[1] != 1) ||
                bias[2] != tokens || bias[3] != total_length,
            "attention_bias is not (B or 1, N or 1, S, L)");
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
