// Elementwise functions beyond those of bounded.hpp.
#pragma once

#include "reference/numbers/bounded.hpp"

namespace conformance {

Bounded operator-(const Bounded& x);
Bounded operator-(const Bounded& a, const Bounded& b);
Bounded abs(const Bounded& x);
Bounded sqrt(const Bounded& x);
Bounded log(const Bounded& x);
Bounded log1p(const Bounded& x);
Bounded expm1(const Bounded& x);
Bounded tanh(const Bounded& x);
Bounded erf(const Bounded& x);
Bounded atan(const Bounded& x);
Bounded sin(const Bounded& x);
Bounded cos(const Bounded& x);
Bounded pow(const Bounded& base, const Bounded& exponent);

}  // namespace conformance
