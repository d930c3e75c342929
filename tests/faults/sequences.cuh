// Faults that both recurrent operators can have with packed sequences and with slots of states.
#pragma once

#include "tests/faults/variant.cuh"

namespace variants {

struct Sequence {
  std::int64_t row, first, tokens;
  /// The states that it reads and writes. It is skipped if they are negative.
  std::int64_t from, to;
};

struct Sequences {
  Sequences(const CallView& call, std::int64_t batch, std::int64_t tokens)
      : starts(call.optional_input("cu_seqlens").data<std::int32_t>()),
        slots(call.optional_input("state_indices").data<std::int32_t>()),
        count(call.optional_input("cu_seqlens") ? call.input("cu_seqlens").size() - 1 : batch),
        tokens(tokens),
        variant(chosen()) {}

  __device__ Sequence operator[](std::int64_t i) const {
    std::int64_t slot = slots != nullptr ? slots[i] : i;
    if (slot < 0 && variant == "padding_takes_slot_0"_v) slot = 0;
    Sequence own{i, 0, tokens, slot, variant == "state_stored_by_sequence_number"_v ? i : slot};
    if (starts == nullptr) return own;
    own = {0, starts[i], starts[i + 1] - starts[i], own.from, own.to};
    if (own.tokens == 0 && variant == "empty_sequence_skipped"_v) own.from = -1;
    if (slots == nullptr && variant == "sequences_share_the_first_state"_v) own.from = 0;
    return own;
  }

  const std::int32_t *starts, *slots;
  std::int64_t count, tokens;
  Variant variant;
};

}  // namespace variants
