// The usual error of attention, for the yardstick.
#pragma once

#include "reference/operators/attention.hpp"

namespace conformance {

/// The scores of these scaled products, each with its usual error for a radius.
Scores typical_scores(const Bounded& query, const Bounded& keys, const Eigen::ArrayXd& products,
                      const Scoring& scoring);

/// Narrows the worst-case radii of `result` to the usual error.
void narrow_to_typical(const Bounded& values, const Scores& scores, Bounded& result, ScaleErrors& of_scale);

}  // namespace conformance
