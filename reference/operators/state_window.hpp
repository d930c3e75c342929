// The attribute state_window of the recurrent operators: W states, one for each of the last W tokens.
#pragma once

#include <algorithm>
#include <optional>

#include "reference/model/call.hpp"
#include "reference/numbers/bounded.hpp"

namespace conformance {

/// That of past_state. Without one it is T, or float32 if present_state says so.
inline DType state_type(const Call& call, DType type) {
  const bool is_wide = call.has("past_state") ? call.input("past_state").dtype == DType::float32
                                              : call.wants("present_state") &&
                                                    call.outputs.at("present_state").dtype == DType::float32;
  return is_wide ? DType::float32 : type;
}

class StateWindow {
 public:
  explicit StateWindow(std::int64_t size) : size_(size) {}
  explicit StateWindow(const Call& call) : size_(call.integer("state_window")) {}

  void check() const { reject_if(size_ < 0 || size_ > most, "state_window is outside 0 to 8"); }
  bool has_axis() const { return size_ > 0; }
  std::int64_t slots() const { return std::clamp<std::int64_t>(size_, 1, most); }

  /// `shape` behind the window's axis, if there is one.
  Shape before(Shape shape) const {
    if (has_axis()) shape.insert(shape.begin(), slots());
    return shape;
  }

  /// The slot for the state after `done` of `tokens` tokens, or a negative number.
  std::int64_t slot_after(std::int64_t done, std::int64_t tokens) const {
    return has_axis() && done == 0 ? -1 : slots() - 1 - (tokens - done);
  }

  /// With no new tokens, no upstream kernel defines the last slot. It may hold the incoming state in place of
  /// zeros.
  std::optional<Bounded> passed_through(std::int64_t tokens, const Bounded& present,
                                        const Bounded& incoming) const {
    if (tokens > 0 || !has_axis()) return std::nullopt;
    Bounded other = present;
    other.set_block(present.rows() - incoming.rows(), 0, incoming);
    return other;
  }

  /// The part of past_state that is read.
  Tensor incoming(const Tensor& past) const {
    return past.view({past.size() / slots()}, past.size() / slots() * (slots() - 1));
  }

 private:
  static constexpr std::int64_t most = 8;
  std::int64_t size_;
};

}  // namespace conformance
