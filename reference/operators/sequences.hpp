// How a recurrent call's tokens fall into sequences, and which state each has. Without cu_seqlens a sequence
// is a batch row, and without state_indices it has the state of its own number.
#pragma once

#include <optional>

#include "reference/model/draft.hpp"
#include "reference/model/operator.hpp"

namespace conformance {

struct Sequence {
  std::int64_t row;
  std::int64_t first;  ///< Within its row.
  std::int64_t tokens;
  std::int64_t state;

  bool is_padding() const { return state < 0; }
};

/// The operator's own inputs, and then cu_seqlens and state_indices.
std::vector<InputParameter> with_sequence_inputs(std::vector<InputParameter> inputs);

inline bool has_indexed_sequences(const Call& call) {
  return call.has("cu_seqlens") || call.has("state_indices");
}

/// The states in past_state. Best effort for an invalid call.
std::int64_t state_count(const Call& call, std::int64_t batch);

/// Throws Rejection. Indices that cannot be read yet are left unchecked.
void check_sequences(const Call& call, std::int64_t batch, std::int64_t tokens);

// The rest are for valid calls.
std::vector<Sequence> sequences_of(const Call& call, std::int64_t batch, std::int64_t tokens);
std::optional<Pool> state_pool(const Call& call);

/// Does nothing for other features than these two. `per_token` are the inputs whose first axis is the batch.
void draw_sequences(const std::string& feature, Draft& draft, Dice& dice,
                    const std::vector<std::string>& per_token, std::size_t time_axis);

}  // namespace conformance
