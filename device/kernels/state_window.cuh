// The recurrent operators' state tensors, with or without the leading axis of state_window.
#pragma once

#include <conformance/kernel.cuh>

namespace conformance::inline CONFORMANCE_BUILD {

template <class T>
struct StateSlots {
  const T* incoming;  ///< Null for zeros.
  T* present;
  std::int64_t slot_size;
  int count;
  bool windowed;

  /// How many of the call's tokens the state in `slot` has seen, or -1 if the slot is zeros.
  __device__ __forceinline__ std::int64_t tokens_in(int slot, std::int64_t tokens) const {
    const std::int64_t done = tokens - (count - 1 - slot);
    return windowed && done <= 0 ? -1 : done;
  }
};

/// Validates both tensors against the shape of one state.
template <class T>
StateSlots<T> read_state_slots(const CallView& call, DType type, std::vector<std::int64_t> shape) {
  const std::int64_t window = call.int_attribute("state_window");
  const TensorView past = call.optional_input("past_state");
  const TensorView present = call.output("present_state");
  require(window >= 0 && window <= 8, "state_window must be 0 to 8");
  if (window > 0) shape.insert(shape.begin(), window);
  require(present.is(type, shape) && (!past || past.is_like(present)),
          "past_state and present_state must have the state's shape");
  require(window == 0 || past.data<T>() != present.data<T>(),
          "with a window, present_state needs a buffer of its own");
  const int count = static_cast<int>(std::max<std::int64_t>(window, 1));
  const std::int64_t slot_size = present.size() / count;
  return {past ? past.data<T>() + (count - 1) * slot_size : nullptr, present.data<T>(), slot_size, count,
          window > 0};
}

}  // namespace conformance::inline CONFORMANCE_BUILD
