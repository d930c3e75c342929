// Operations that choose and add no error. Where an interval leaves the choice open, either outcome passes.
#pragma once

#include "reference/numbers/bounded.hpp"

namespace conformance {

// These give 0, 1, or an interval that holds both.
Bounded less(const Bounded& a, const Bounded& b);
Bounded less_or_equal(const Bounded& a, const Bounded& b);
Bounded equal(const Bounded& a, const Bounded& b);
Bounded is_nan(const Bounded& x);

Bounded select(const Bounded& condition, const Bounded& if_true, const Bounded& if_false);
/// The least interval that holds both. Its true value is that of `usual`.
Bound either(const Arithmetic& rules, Bound usual, Bound other);
// A NaN wins.
Bound maximum(const Arithmetic& rules, Bound a, Bound b);
Bounded maximum(const Bounded& a, const Bounded& b);
Bounded minimum(const Bounded& a, const Bounded& b);

Bounded floor(const Bounded& x);
Bounded trunc(const Bounded& x);
/// Ties go to even.
Bounded round(const Bounded& x);

/// `x`, rounded to the type or not.
Bounded may_round(DType dtype, const Bounded& x);
/// The same for a value that may be rounded at another scale, such as a weight before its normalisation.
Bounded may_round_scaled(DType dtype, const Bounded& x);
/// With room for so many more float32 roundings.
Bounded loosened(const Bounded& x, double units);

}  // namespace conformance
