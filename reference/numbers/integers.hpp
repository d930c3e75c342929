// Arithmetic on whole numbers, which is exact. A result of 2^53 or more throws std::range_error.
#pragma once

#include <utility>

#include "reference/numbers/bounded.hpp"

namespace conformance {

/// The least and the greatest whole number in the interval.
inline std::pair<double, double> whole_ends(Bound x) { return {std::ceil(x.low()), std::floor(x.high())}; }

Bounded integer_add(const Bounded& a, const Bounded& b);
Bounded integer_multiply(const Bounded& a, const Bounded& b);
Bounded floor_divide(const Bounded& a, const Bounded& b);
Bounded bitwise_and(const Bounded& a, const Bounded& b);
Bounded bitwise_xor(const Bounded& a, const Bounded& b);
Bounded power_of_two(const Bounded& exponent);
Bounded integer_running_sums(const Bounded& x);

/// The lower bits, as an integer type keeps them.
Bounded wrapped_to(DType dtype, const Bounded& x);
/// A cast from a float, which truncates. Outside the type's range it is unconstrained.
Bounded truncated_to(DType dtype, const Bounded& x);

}  // namespace conformance
