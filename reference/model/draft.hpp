// A call that an operator makes up for --explore.
#pragma once

#include <initializer_list>
#include <string>
#include <vector>

#include "reference/model/call.hpp"

namespace conformance {

/// The same numbers on every machine.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : state_(seed) {}

  std::uint64_t bits();
  /// Both ends included.
  std::int64_t between(std::int64_t low, std::int64_t high);
  bool one_in(std::int64_t n) { return between(1, n) == 1; }
  template <class T>
  T pick(std::initializer_list<T> items) {
    return items.begin()[between(0, std::ssize(items) - 1)];
  }
  /// From 1 to `most`: mostly small, or on or beside a power of two.
  std::int64_t extent(std::int64_t most);
  /// The same, and now and then 0.
  std::int64_t count(std::int64_t most) { return one_in(25) ? 0 : extent(most); }
  /// Of up to `most` elements, ending in `last`.
  Shape shape(std::int64_t most, const Shape& last = {});
  /// The numbers below `count`, in any order.
  std::vector<std::int64_t> permutation(std::int64_t count);
  DType float_type() { return pick({DType::float32, DType::float16, DType::bfloat16}); }

 private:
  std::uint64_t state_;
};

struct DraftInput : TensorSpec {
  /// Members of a tensor in a case file. Without any, the explorer chooses the values.
  std::string contents{};
};

struct Draft {
  Attributes attributes;
  std::map<std::string, DraftInput> inputs;
  std::vector<std::string> optional_outputs{};
  /// Outputs in an input's buffer.
  std::map<std::string, std::string> aliases{};
};

// Contents.
std::string uniform_in(double low, double high);
std::string cycle_of(const std::vector<std::int64_t>& integers);

}  // namespace conformance
