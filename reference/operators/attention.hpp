// One query's attention, bounded as a whole: plain propagation would count each weight's error twice.
#pragma once

#include <optional>

#include "reference/operators/attention_scoring.hpp"

namespace conformance {

/// Under the typical rules: how far the usual errors of some queries could pass for a wrong scale.
struct ScaleErrors {
  /// The most by which roundings multiply a whole result.
  double common = 0;
  /// The relative variances of the other errors: of their part along the result, and of all of them.
  double along = 0;
  double total = 0;

  /// See Expectation::common_factor. A few keys of unrelated values put at most half along the result.
  std::optional<double> common_factor() const {
    return along <= 0.6 * total && common < 1 ? std::optional(common) : std::nullopt;
  }
};

/// softmax(the scores of keys and query) values, over the first `visible` rows. `query` and the result are
/// one row.
Bounded attend(const Bounded& query, const Bounded& keys, const Bounded& values, Eigen::Index visible,
               const Scoring& scoring, ScaleErrors& of_scale);

}  // namespace conformance
