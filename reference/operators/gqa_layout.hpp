// The sizes and rules of a group_query_attention call.
#pragma once

#include "reference/model/call.hpp"

namespace conformance {

struct GqaLayout {
  /// Throws Rejection. Lengths that cannot be read yet are left unchecked.
  explicit GqaLayout(const Call& call);

  bool packed;
  std::int64_t heads;
  std::int64_t kv_heads;
  std::int64_t batch = 0;
  std::int64_t tokens = 0;
  std::int64_t head_size = 0;
  std::int64_t past_rows = 0;
  std::int64_t total_length = 0;
  /// Past and new tokens of each batch row.
  std::vector<std::int64_t> lengths;

  bool first_prompt() const { return tokens == total_length; }
  std::int64_t present_rows() const { return std::max(past_rows, total_length); }
  std::int64_t length(std::int64_t row) const { return lengths[static_cast<std::size_t>(row)]; }
  std::int64_t past_length(std::int64_t row) const { return first_prompt() ? 0 : length(row) - tokens; }
  bool is_padded(std::int64_t row) const { return first_prompt() && length(row) < tokens; }

 private:
  void read_new_tokens(const Call& call);
  void read_lengths(const Call& call);
  void check_rotary_inputs(const Call& call) const;
};

}  // namespace conformance
