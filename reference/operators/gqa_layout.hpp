// The sizes and rules of a group_query_attention call.
#pragma once

#include <algorithm>

#include "reference/model/call.hpp"

namespace conformance {

struct GqaLayout {
  /// Throws Rejection. Lengths that cannot be read yet are left unchecked.
  explicit GqaLayout(const Call& call);

  bool packed;
  bool paged;
  std::int64_t window;  ///< -1 for none.
  std::int64_t heads;
  std::int64_t kv_heads;
  std::int64_t batch = 0;
  std::int64_t tokens = 0;
  std::int64_t head_size = 0;
  std::int64_t past_rows = 0;
  std::int64_t total_length = 0;
  /// Past and new tokens of each batch row.
  std::vector<std::int64_t> lengths;
  // Of a paged cache.
  std::int64_t page_rows = 0;
  std::int64_t table_width = 0;
  std::vector<std::int64_t> block_table;

  bool first_prompt() const { return tokens == total_length; }
  std::int64_t present_rows() const { return std::max(past_rows, total_length); }
  std::int64_t length(std::int64_t row) const { return lengths[static_cast<std::size_t>(row)]; }
  std::int64_t past_length(std::int64_t row) const {
    return first_prompt() || length(row) == 0 ? 0 : length(row) - tokens;
  }
  /// Its new tokens that are not padding.
  std::int64_t live_tokens(std::int64_t row) const { return std::min(tokens, length(row)); }
  /// Of a token that sees no key from `end` on.
  std::int64_t first_visible(std::int64_t end) const {
    return window > 0 ? std::max<std::int64_t>(end - window, 0) : 0;
  }
  /// The first key that any of the row's tokens sees.
  std::int64_t first_read(std::int64_t row) const { return first_visible(past_length(row) + 1); }
  std::int64_t page_of(std::int64_t row, std::int64_t key) const {
    return block_table[static_cast<std::size_t>(row * table_width + key / page_rows)];
  }
  /// Where a head's key lies, counted in heads from the start of a present tensor.
  std::int64_t cache_row(std::int64_t row, std::int64_t head, std::int64_t key) const {
    return paged ? (page_of(row, key) * page_rows + key % page_rows) * kv_heads + head
                 : (row * kv_heads + head) * present_rows() + key;
  }
  /// The pages that are read or written, each with the number of table entries that name it.
  std::map<std::int64_t, int> pages_in_use() const;

 private:
  void read_new_tokens(const Call& call);
  void read_lengths(const Call& call);
  void read_pages(const Call& call);
  void check_scoring(const Call& call) const;
  void check_rotary_inputs(const Call& call) const;
};

}  // namespace conformance
