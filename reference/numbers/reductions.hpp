// Reductions, scans and orders of each row, other than sums.
#pragma once

#include "reference/numbers/bounded.hpp"

namespace conformance {

// One column.
Bounded row_maxima(const Bounded& x);
/// In any order.
Bounded row_products(const Bounded& x);

// Element k covers the first k + 1.
Bounded running_maxima(const Bounded& x);
/// In any association of neighbours.
Bounded running_products(const Bounded& x);

// Ascending. A row with a NaN is unconstrained, since libraries do not agree on its place.
Bounded sorted_rows(const Bounded& x);
/// The columns that the sorted values came from. If `is_stable`, equal ones keep their order.
Bounded sorting_order(const Bounded& x, bool is_stable);

}  // namespace conformance
