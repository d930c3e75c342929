// The usual error of a long float32 sum, for the yardstick.
#pragma once

#include <Eigen/Core>

#include "reference/numbers/bound.hpp"

namespace conformance {

using Terms = Eigen::Ref<const Eigen::ArrayXd>;

/// What the additions usually add, whatever the order, for finite terms.
double typical_sum_error(const Arithmetic& rules, const Terms& terms);

/// What the terms' own errors usually add up to: as independent ones do, plus as a common factor does.
double typical_inherited_error(const Terms& terms, const Terms& errors);

}  // namespace conformance
