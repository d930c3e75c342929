// One query's attention, bounded as a whole: plain propagation would count each weight's error twice.
#pragma once

#include "reference/numbers/bounded.hpp"

namespace conformance {

/// softmax(scale * keys query) values, over the first `visible` rows. `query` and the result are one row.
Bounded attend(const Bounded& query, const Bounded& keys, const Bounded& values, Eigen::Index visible,
               double scale);

}  // namespace conformance
