// The ways in which a call can be made smaller, found without knowing its operator. Many give invalid calls,
// which the contract then sorts out.
#pragma once

#include <functional>

#include "harness/shrink/explicit_case.hpp"

namespace conformance {

/// Axes and attributes that may have to change together.
struct Dimension {
  std::int64_t extent;
  /// Keeps `count` from `first` on, with their values.
  std::function<ExplicitCase(std::int64_t first, std::int64_t count)> cut;
};

/// The operator's own rows come first. Each refers to `spelt_out`, which must be of a single call.
std::vector<Dimension> dimensions_of(const ExplicitCase& spelt_out);

}  // namespace conformance
