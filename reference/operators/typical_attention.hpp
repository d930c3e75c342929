#pragma once

#include "reference/operators/attention.hpp"

namespace conformance {

/// Replaces the finite radii of one query's `result` with the usual errors. There is a score for each visible
/// key.
void narrow_to_typical(const Bounded& query, const Bounded& keys, const Bounded& values,
                       const Eigen::ArrayXd& scores, double scale, Bounded& result, ScaleErrors& of_scale);

}  // namespace conformance
