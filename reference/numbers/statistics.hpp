// Statistics of each row. Each admits its stable algorithms, which a bound of its formula would reject.
#pragma once

#include "reference/numbers/bounded.hpp"

namespace conformance {

// One column each.
/// From a sum, or as a running mean.
Bounded row_means(const Bounded& x);
/// Over the count of elements. In two passes, or by Welford's updates and Chan's merges.
Bounded row_variances(const Bounded& x);
Bounded row_log_sum_exp(const Bounded& x);

/// Like `row_log_sum_exp`, with the maximum found first or along the way.
Bounded row_softmax(const Bounded& x);

}  // namespace conformance
