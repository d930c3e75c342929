// The second verdict on values: whether an output errs much more than a plain evaluation usually does. Unlike
// a bound, the limit is measured and not proven. docs/reference/verdicts.md has the measurements.
#pragma once

#include <span>

#include "reference/model/evaluation.hpp"
#include "reports/result.hpp"

namespace conformance {

inline constexpr double accuracy_limit = 2;

/// An error of up to this many steps of the output's type needs no yardstick.
constexpr std::int64_t negligible_ulps(DType dtype) { return size_of(dtype) == 4 ? 16 : 1; }

struct TileAccuracy {
  /// Of the whole tile, or of a block in it if that is worse.
  Accuracy worst;
  /// The elements that have a yardstick.
  std::int64_t judged = 0;
  /// Those that have neither a yardstick nor a bound.
  std::int64_t unjudged = 0;
  /// Whether every true value that it saw rounds to zero.
  bool zeros_are_right = true;
  /// With `tries_zeros`: whether an output of zeros would be accurate enough.
  bool zeros_pass = true;
};

/// `typical` is the same output as `bounds` under the typical rules. Blocks follow rows of `row_length`
/// elements.
TileAccuracy measure_accuracy(const Expectation& bounds, const Expectation& typical, DType dtype,
                              std::span<const std::byte> observed, std::int64_t row_length, bool tries_zeros);

}  // namespace conformance
