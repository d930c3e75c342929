// The recurrent form of linear_attention, for other kernels to build on.
#pragma once

#include <functional>

#include "device/kernels/indexing.cuh"

namespace conformance::inline CONFORMANCE_BUILD {

inline constexpr const char* recurrent_features = "mixed_precision varlen state_slots";

struct RecurrentSizes {
  int query_heads, key_heads, value_heads, key_size, value_size;
  bool is_gated, is_delta, decay_per_row, beta_per_head;
  float scale;
};

/// Checks all but the states and the indices, from shapes and attributes alone.
RecurrentSizes read_recurrent_sizes(const CallView& call);

/// `first` is called once the call has proved valid. It launches kernels that take some of the states, and
/// returns where those say which are left.
void run_recurrence(const CallView& call, const std::function<const bool*()>& first = nullptr);

}  // namespace conformance::inline CONFORMANCE_BUILD
