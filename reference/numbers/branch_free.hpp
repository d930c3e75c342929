// The parts of the bound arithmetic that single numbers and vectorised runs share. Errors are counted in
// units of u = 2^-24, and one ulp is at most 2u of a value.
#pragma once

#include <utility>

#include "reference/numbers/bound.hpp"

namespace conformance {

// CUDA documents 2 ulp for expf, rsqrtf and division (in its less exact mode).
inline constexpr double division_units = 4;
inline constexpr double exp_units = 4;

/// What __expf adds to expf: it is documented at 2 + floor(|1.173 x|) ulp.
inline double fast_exp_units(double x) {
  const double size = std::fabs(x);
  return 2 * std::floor(1.173 * (size < 128 ? size : 128));
}

struct BranchFree {
  Arithmetic rules;
  // What is allowed, as numbers: a test of it inside a loop would keep that from being vectorised.
  double loose = rules.allows(Allowance::fast_intrinsics) ? 1 : 0;
  double far_tail = rules.allows(Allowance::fast_intrinsics) ? -18 : -infinity;
  // As (1 + tanh(x / 2)) / 2, with the hardware's tanh, whose relative error PTX documents as 2^-11.
  double tanh_error = rules.allows(Allowance::hardware_tanh) ? 0x1p-12 : 0;

  /// The bound, and whether it holds: whether every partial product is normal and finite.
  template <class Factors>
  std::pair<Bound, bool> product(const Factors& factors) const {
    const double growth = 1 + Arithmetic::unit + rules.storage_unit_;
    double value = 1;
    double reach = 1;
    double roundings = 1;
    // No partial product can lie outside these two: 1 + x is at least max(x, 1), and x / (1 + x) at most
    // min(x, 1).
    double largest = 1;
    double floors = 1;
#pragma GCC unroll 8
    for (const Bound& factor : factors) {
      value *= factor.value;
      reach *= factor.reach();
      roundings *= growth;
      largest *= 1 + factor.reach();
      floors *= factor.floor();
    }
    const bool finite = largest * roundings < rules.overflow_limit_;
    const bool normal = floors > rules.underflow_limit_ * roundings * largest;
    return {{value, reach * (roundings / growth) - std::fabs(value)}, finite && normal};
  }

  /// Widens the bound of a formula that is `accurate` in the lower tail by what the grade allows there.
  Bound in_tail(Bound x, Bound exact, Bound accurate, double absolute_error) const {
    // From zero to twice the true value. Formulas that form 1 + exp(x) give zero from about -17 down.
    const double zero_or_twice = exact.reach() + exact.radius;
    // Conditions are factors of 0 or 1, since GCC would turn nested choices into branches.
    const auto below = [](double a, double b) { return a < b ? 1.0 : 0.0; };
    const auto larger = [](double a, double b) { return a < b ? b : a; };
    // Two ulp of a subnormal exponential. Far below them every library returns zero.
    const double radius = accurate.radius + below(exact.value - exact.radius, 0x1p-126) *
                                                below(0x1p-155, exact.reach()) * 0x1p-148;
    const double is_far = below(x.value + x.radius, far_tail);
    return {exact.value, larger(radius + (1 - is_far) * loose * absolute_error, is_far * zero_or_twice)};
  }

  /// For a finite x, given exp(-|x|) and, if its radius is 1 or more, the steepest slope within that.
  Bound sigmoid(Bound x, double decayed, double steepest) const {
    constexpr double unit = Arithmetic::unit;
    const double upper = 1 / (1 + decayed);
    const double value = (x.value < 0 ? decayed : 1) * upper;
    // The slope changes by at most a factor exp(r) <= 1 + 2r over a distance r < 1.
    const double slope = x.radius < 1 ? decayed * upper * upper * (1 + 2 * x.radius) : steepest;
    const Bound exact{value, slope * x.radius};
    // In 1 / (1 + exp(-x)) and in exp(x) / (1 + exp(x)), the exponential's error arrives times 1 - sigmoid.
    // Then come an addition, a division and, where that is a reciprocal, a multiplication.
    const double exponential = exp_units + loose * fast_exp_units(x.value);
    const double units = exponential * (1 - value) + 2 + division_units;
    const Bound accurate{value, exact.radius + units * unit * exact.reach()};
    // With every step stored, 1 - 1 / (1 + exp(x)) loses u/4, u and u/2, and the difference is rounded too.
    return in_tail(x, exact, accurate, 3 * (unit + rules.storage_unit_) + tanh_error);
  }
};

}  // namespace conformance
