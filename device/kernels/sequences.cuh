// How a recurrent call's tokens fall into sequences, and which state each has.
#pragma once

#include <algorithm>

#include "device/kernels/indexing.cuh"

namespace conformance::inline CONFORMANCE_BUILD {

struct Sequence {
  std::int64_t row, first, tokens;
  std::int64_t state;  ///< -1 for padding.
};

struct Sequences {
  const std::int32_t* starts;  ///< Null if each batch row is one.
  const std::int32_t* slots;   ///< Null if each has the state of its own number.
  std::int64_t count, tokens, states;

  bool are_indexed() const { return starts != nullptr || slots != nullptr; }

  /// A graph cannot refuse a call, so there a sequence with invalid indices counts as padding.
  __device__ __forceinline__ Sequence operator[](std::int64_t i) const {
    Sequence own{i, 0, tokens, slots != nullptr ? slots[i] : i};
    if (starts != nullptr) own = {0, starts[i], std::int64_t{starts[i + 1]} - starts[i], own.state};
    if (own.first < 0 || own.tokens < 0 || own.first + own.tokens > tokens || own.state >= states)
      own.state = -1;
    return own;
  }

  __device__ __forceinline__ Sequence holding(std::int64_t row, std::int64_t time) const {
    if (starts == nullptr) return (*this)[row];
    std::int64_t low = 0;
    for (std::int64_t high = count; high - low > 1;) {
      const std::int64_t middle = (low + high) / 2;
      (starts[middle] <= time ? low : high) = middle;
    }
    Sequence own = (*this)[low];
    if (time < own.first || time >= own.first + own.tokens) own.state = -1;
    return own;
  }
};

/// To refuse invalid indices it waits for the stream.
inline Sequences read_sequences(const CallView& call, std::int64_t batch, std::int64_t tokens) {
  const TensorView starts = call.optional_input("cu_seqlens");
  const TensorView slots = call.optional_input("state_indices");
  Sequences all{starts.data<std::int32_t>(), slots.data<std::int32_t>(), batch, tokens, batch};
  require((!starts && !slots) || call.int_attribute("state_window") == 0,
          "state_window must be 0 with cu_seqlens or state_indices");
  if (starts) {
    all.count = all.states = starts.size() - 1;
    require(batch == 1 && starts.is(DType::int32, {all.count + 1}) &&
                (all.count > 0 || (all.count == 0 && tokens == 0)),
            "cu_seqlens must be int32 (N + 1), for one batch row");
    if (const auto values = integers_on_host(starts, call.stream())) {
      require(
          values->front() == 0 && values->back() == tokens && std::is_sorted(values->begin(), values->end()),
          "cu_seqlens must rise from 0 to L");
    }
  }
  if (!slots) return all;
  const TensorView pool = call.input("past_state");
  require(slots.is(DType::int32, {all.count}), "state_indices must be one int32 for each sequence");
  require(pool.rank() > 0 && pool.data<void>() == call.output("present_state").data<void>(),
          "with state_indices, present_state must be in the buffer of past_state");
  all.states = pool.extent(0);
  if (auto values = integers_on_host(slots, call.stream())) {
    std::erase(*values, -1);
    std::sort(values->begin(), values->end());
    require(values->empty() || (values->front() >= 0 && values->back() < all.states &&
                                std::adjacent_find(values->begin(), values->end()) == values->end()),
            "state_indices must be -1 or name slots of past_state, each at most once");
  }
  return all;
}

}  // namespace conformance::inline CONFORMANCE_BUILD
