// The rotation shared by both rotary operators and by attention.
#pragma once

#include "reference/model/evaluation.hpp"

namespace conformance {

/// Head vectors of one token: `count` rows of a matrix, `stride` apart.
struct TokenHeads {
  std::int64_t first;
  std::int64_t count;
  std::int64_t stride = 1;
};

class RotaryTables {
 public:
  /// The last axis of both holds one position.
  RotaryTables(Tensor cos, Tensor sin, bool interleaved);

  bool holds(std::int64_t position) const { return position >= 0 && position < positions_; }
  /// Rotates stored values. A position outside the tables leaves them as they are.
  void rotate(const Evaluation& evaluation, std::int64_t position, Bounded& vectors, TokenHeads heads) const;

 private:
  Tensor cos_;
  Tensor sin_;
  bool interleaved_;
  std::int64_t pairs_;
  std::int64_t positions_;
};

/// base + offset, or -1 where that overflows.
std::int64_t offset_position(std::int64_t base, std::int64_t offset);

}  // namespace conformance
