// Faults that both recurrent operators can have in their window of states.
#pragma once

#include "tests/faults/variant.cuh"

namespace variants {

struct Window {
  explicit Window(const CallView& call)
      : size(call.int_attribute("state_window")),
        slots(size > 0 ? size : 1),
        slot_size(call.output("present_state").size() / slots),
        has_past(call.optional_input("past_state")),
        variant(chosen()) {}

  /// Where the state that is read starts.
  __device__ std::int64_t incoming() const {
    return variant == "first_slot_read"_v ? 0 : (slots - 1) * slot_size;
  }

  /// The slot for the state after `done` tokens; negative if there is none.
  __device__ std::int64_t slot_after(std::int64_t done, std::int64_t tokens) const {
    if (size > 0 && done == 0 && variant != "incoming_state_kept"_v) return -1;

    return slots - 1 - (tokens - done);
  }

  /// Whether `slot` takes the state after `done` tokens.
  __device__ bool takes(std::int64_t slot, std::int64_t done, std::int64_t tokens) const {
    if (variant == "slots_hold_the_final_state"_v) return done == tokens && !clears(slot, tokens);
    return slot == slot_after(done, tokens);
  }

  __device__ bool clears(std::int64_t slot, std::int64_t tokens) const {
    return size > 0 && slot < slots - tokens && !(has_past && variant == "leading_slots_not_written"_v);
  }

  std::int64_t size, slots, slot_size;
  bool has_past;
  Variant variant;
};

}  // namespace variants
