// Whether elements lie between the ends of their intervals, each end rounded to the output's type.
#pragma once

#include <span>

#include "reference/evaluation.hpp"
#include "reports/result.hpp"

namespace conformance {

struct Tally {
  /// Its worst element has no index or inputs yet.
  ErrorStats stats;
  std::int64_t worst_position = -1;
  double worst_score = -1;
  /// Whether all-zero outputs would pass.
  bool zeros_pass = true;

  /// Keeps the worse element, or of two equally bad ones the earlier.
  void add(const Tally& other);
};

/// Whether some value of the element would pass both.
bool can_agree(const Expectation& a, const Expectation& b, DType dtype, std::int64_t index);

/// Its worst element is the first that differs.
Tally tally_exactly(const Tensor& expected, std::span<const std::byte> observed);
Tally tally(const Expectation& expectation, DType dtype, std::span<const std::byte> observed);

}  // namespace conformance
