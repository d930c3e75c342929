// Errors are counted in units of u = 2^-24, and one ulp is at most 2u of a value. `strict` allows what CUDA
// documents for its library. From `standard` on, so are its intrinsics and the usual short formulas.
#include "reference/numbers/functions.hpp"

#include "reference/numbers/branch_free.hpp"

namespace conformance {
namespace {

constexpr double unit = Arithmetic::unit;
constexpr double two_ulps = 4;
/// CUDA documents 2^-21.41 for __logf on [0.5, 2] and 2^-21.19 for __sinf and __cosf on [-pi, pi].
constexpr double intrinsic_error = 7.1 * unit;

double if_loose(const Arithmetic& rules, double allowance) {
  return rules.allows(Allowance::fast_intrinsics) ? allowance : 0;
}

struct Error {
  double units;
  double absolute = 0;
};

/// `images` are the function's values at every point of the operands' intervals where it can be extreme.
Bound spanned_by(const Arithmetic& rules, double value, std::initializer_list<double> images, Error error) {
  if (!std::isfinite(value) && std::ranges::all_of(images, [&](double image) {
        return image == value || (std::isnan(image) && std::isnan(value));
      })) {
    return {value, 0};
  }
  double radius = 0;
  for (const double image : images) {
    if (!std::isfinite(image - value)) return Bound::unconstrained();
    radius = std::max(radius, std::fabs(image - value));
  }
  const Bound result = rules.rounded({value, radius}, error.units);
  return {value, result.radius + std::fabs(result.value - value) + error.absolute};
}

/// A monotonic function is extreme at the ends of an interval.
template <class Function, class ErrorAt>
Bounded monotonic(const Bounded& operand, Function function, ErrorAt error_at) {
  return pointwise({operand}, [&](const Arithmetic& rules, std::span<const Bound> in) {
    const Bound x = in[0];
    const double value = function(x.value);
    if (rules.is_lost(x)) return Bound::unconstrained();
    if (x.radius == 0) return spanned_by(rules, value, {value}, error_at(rules, x));
    // An unusual error must not be able to leave the function's domain either.
    const Bound wide = rules.doubted(x);
    if (std::isfinite(value) && !std::isfinite(function(wide.low()) + function(wide.high())))
      return Bound::unconstrained();
    return spanned_by(rules, value, {function(x.low()), function(x.high())}, error_at(rules, x));
  });
}

/// logf has 1 ulp. __logf has 3 outside [0.5, 2].
Error error_of_log(const Arithmetic& rules) {
  return {2 + if_loose(rules, two_ulps), if_loose(rules, intrinsic_error)};
}

/// Neither slope exceeds 1, nor changes faster than the argument. sinf and cosf have 2 ulp. The intrinsics
/// first multiply by a rounded 1 / 2pi, which moves the argument by 2u of itself.
Bound periodic(const Arithmetic& rules, Bound x, double value, double slope) {
  if (rules.is_lost(x)) return Bound::unconstrained();
  if (std::isnan(value)) return {value, 0};
  const double moved = std::min(x.radius * std::min(std::fabs(slope) + x.radius, 1.0), 2.0);
  const double fast = if_loose(rules, std::min(intrinsic_error + 2 * unit * x.reach(), 2.0));
  return rules.rounded({value, moved + fast}, two_ulps);
}

}  // namespace

Bounded operator-(const Bounded& x) {
  Bounded negated = x;
  negated.value = -x.value;
  return negated;
}

Bounded operator-(const Bounded& a, const Bounded& b) { return a + -b; }

Bounded abs(const Bounded& x) {
  return pointwise({x}, [](const Arithmetic& rules, std::span<const Bound> in) {
    const Bound size{std::fabs(in[0].value), in[0].radius};
    return size.radius > size.value ? rules.between(size.value, 0, size.reach()) : size;
  });
}

// The loosest spelling is x * rsqrt(x), with 2 ulp and a product.
Bounded sqrt(const Bounded& x) {
  return monotonic(x, [](double v) { return std::sqrt(v); }, [](auto&&...) { return Error{two_ulps + 1}; });
}

Bounded log(const Bounded& x) {
  return monotonic(
      x, [](double v) { return std::log(v); },
      [](const Arithmetic& rules, Bound) { return error_of_log(rules); });
}

// As log(1 + x), the sum's rounding moves the logarithm by u.
Bounded log1p(const Bounded& x) {
  return monotonic(
      x, [](double v) { return std::log1p(v); },
      [](const Arithmetic& rules, Bound) {
        const Error error = error_of_log(rules);
        return Error{error.units, error.absolute + if_loose(rules, unit)};
      });
}

// As exp(x) - 1, it has the exponential's whole error.
Bounded expm1(const Bounded& x) {
  return monotonic(
      x, [](double v) { return std::expm1(v); },
      [](const Arithmetic& rules, Bound at) {
        return Error{2,
                     if_loose(rules, (exp_units + fast_exp_units(at.reach())) * unit * std::exp(at.high()))};
      });
}

// tanhf has 2 ulp. 2 sigmoid(2x) - 1 doubles the sigmoid's error, which is at most 7u in absolute terms, and
// rounds once. That covers tanhf too, whose result is at most 1, so the two are not added. PTX documents a
// relative 2^-11 for the hardware's own.
Bounded tanh(const Bounded& x) {
  return monotonic(
      x, [](double v) { return std::tanh(v); },
      [](const Arithmetic& rules, Bound) {
        const double absolute = if_loose(rules, 14 * unit);
        return Error{(absolute > 0 ? 1 : two_ulps) + (rules.allows(Allowance::hardware_tanh) ? 0x1p13 : 0),
                     absolute};
      });
}

// erff has 2 ulp. Abramowitz and Stegun's 7.1.26, which vector libraries use, is off by 2.5u, and loses up to
// 10u more in subtracting a rounded polynomial from 1.
Bounded erf(const Bounded& x) {
  return monotonic(
      x, [](double v) { return std::erf(v); },
      [](const Arithmetic& rules, Bound) { return Error{two_ulps, if_loose(rules, 12.5 * unit)}; });
}

Bounded atan(const Bounded& x) {
  return monotonic(x, [](double v) { return std::atan(v); }, [](auto&&...) { return Error{two_ulps}; });
}

Bounded sin(const Bounded& x) {
  return pointwise({x}, [](const Arithmetic& rules, std::span<const Bound> in) {
    return periodic(rules, in[0], std::sin(in[0].value), std::cos(in[0].value));
  });
}

Bounded cos(const Bounded& x) {
  return pointwise({x}, [](const Arithmetic& rules, std::span<const Bound> in) {
    return periodic(rules, in[0], std::cos(in[0].value), std::sin(in[0].value));
  });
}

// On either side of a zero base it is monotonic in each operand, and so extreme at corners. powf has 4 ulp.
// In exp(y log x), the errors of the logarithm and the product become the result's relative error.
Bounded pow(const Bounded& base, const Bounded& exponent) {
  return pointwise({base, exponent}, [](const Arithmetic& rules, std::span<const Bound> in) {
    const Bound x = in[0];
    const Bound y = in[1];
    if (rules.is_lost(x) || rules.is_lost(y)) return Bound::unconstrained();
    const double value = std::pow(x.value, y.value);
    // No base between the ends has a real power, since the exponent need not be whole.
    if (y.radius > 0 && rules.doubted(x).low() < 0) return Bound::unconstrained();
    const double logarithm = std::fabs(std::log(std::fabs(value)));
    const double fast = !std::isfinite(logarithm + y.value)
                            ? 0
                            : y.reach() * intrinsic_error / unit + 7 * logarithm + fast_exp_units(logarithm);
    const double inner = rules.doubted(x).holds_zero() && x.radius > 0 ? 0 : x.value;
    return spanned_by(rules, value,
                      {std::pow(x.low(), y.low()), std::pow(x.low(), y.high()), std::pow(x.high(), y.low()),
                       std::pow(x.high(), y.high()), std::pow(inner, y.low()), std::pow(inner, y.high())},
                      {2 * two_ulps + if_loose(rules, fast)});
  });
}

}  // namespace conformance
