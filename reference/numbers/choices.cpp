#include "reference/numbers/choices.hpp"

#include "reference/numbers/functions.hpp"
#include "reference/numbers/number_format.hpp"

namespace conformance {
namespace {

/// A value beyond the range may have become infinite.
std::pair<double, double> ends_of(const Arithmetic& rules, Bound x) {
  const Bound wide = rules.doubted(x);
  if (!rules.is_lost(wide)) return {wide.low(), wide.high()};
  return {wide.low() > 0 ? wide.low() : -infinity, wide.high() < 0 ? wide.high() : infinity};
}

/// `holds` may only gain from a smaller left side or a larger right one, so two pairs of ends decide.
template <class Order>
Bounded ordered(const Bounded& a, const Bounded& b, Order holds) {
  return pointwise({a, b}, [&](const Arithmetic& rules, std::span<const Bound> in) {
    const auto [a_low, a_high] = ends_of(rules, in[0]);
    const auto [b_low, b_high] = ends_of(rules, in[1]);
    // An unconstrained value may be NaN, for which no order holds.
    const bool surely = holds(a_high, b_low) && !in[0].is_unconstrained() && !in[1].is_unconstrained();
    return rules.between(holds(in[0].value, in[1].value), surely, holds(a_low, b_high));
  });
}

/// For a monotonic step function.
template <class Function>
Bounded stepped(const Bounded& x, Function function) {
  return pointwise({x}, [&](const Arithmetic& rules, std::span<const Bound> in) {
    const auto [low, high] = ends_of(rules, in[0]);
    return rules.between(function(in[0].value), function(low), function(high));
  });
}

}  // namespace

Bounded less(const Bounded& a, const Bounded& b) { return ordered(a, b, std::less<>()); }
Bounded less_or_equal(const Bounded& a, const Bounded& b) { return ordered(a, b, std::less_equal<>()); }
Bounded equal(const Bounded& a, const Bounded& b) {
  return minimum(less_or_equal(a, b), less_or_equal(b, a));
}

Bounded is_nan(const Bounded& x) {
  return pointwise({x}, [](const Arithmetic& rules, std::span<const Bound> in) {
    return in[0].is_unconstrained() ? rules.between(0, 0, 1) : Bound{std::isnan(in[0].value) ? 1.0 : 0.0, 0};
  });
}

Bound either(const Arithmetic& rules, Bound usual, Bound other) {
  if (std::isnan(usual.value) != std::isnan(other.value)) return Bound::unconstrained();
  return rules.between(usual.value, std::min(usual.low(), other.low()), std::max(usual.high(), other.high()));
}

Bounded select(const Bounded& condition, const Bounded& if_true, const Bounded& if_false) {
  return pointwise({condition, if_true, if_false}, [](const Arithmetic& rules, std::span<const Bound> in) {
    const std::size_t usual = in[0].value != 0 ? 1 : 2;
    return in[0].radius == 0 ? in[usual] : either(rules, in[usual], in[3 - usual]);
  });
}

// It is monotonic in both, and moves no further than the operand that moves most.
Bound maximum(const Arithmetic& rules, Bound a, Bound b) {
  if (std::isnan(a.value) || std::isnan(b.value)) return std::isnan(a.value) ? a : b;
  if (a.is_unconstrained() || b.is_unconstrained()) return Bound::unconstrained();
  if (a.value < b.value) std::swap(a, b);
  if (rules.doubted(b).high() <= rules.doubted(a).low()) return a;
  if (rules.is_typical()) return {a.value, std::max(a.radius, b.radius)};
  return rules.between(a.value, std::max(a.low(), b.low()), std::max(a.high(), b.high()));
}

Bounded maximum(const Bounded& a, const Bounded& b) {
  return pointwise({a, b}, [](const Arithmetic& rules, std::span<const Bound> in) {
    return maximum(rules, in[0], in[1]);
  });
}

Bounded minimum(const Bounded& a, const Bounded& b) { return -maximum(-a, -b); }

Bounded floor(const Bounded& x) {
  return stepped(x, [](double v) { return std::floor(v); });
}
Bounded trunc(const Bounded& x) {
  return stepped(x, [](double v) { return std::trunc(v); });
}
Bounded round(const Bounded& x) {
  return stepped(x, [](double v) { return std::nearbyint(v); });
}

// Rounding is monotonic, so the rounded values lie between the rounded ends.
Bounded may_round(DType dtype, const Bounded& operand) {
  const FloatFormat format(dtype);
  return pointwise({operand}, [&](const Arithmetic& rules, std::span<const Bound> in) {
    const Bound x = in[0];
    if (!std::isfinite(x.reach())) return x;
    if (!std::isfinite(format.round(rules.doubted(x).reach()))) return Bound::unconstrained();
    // The rounding that the true value gets, or the RMS of another's.
    if (rules.is_typical()) {
      const double other = 0.42 * (format.unit_roundoff() * x.reach() + format.smallest_subnormal() / 2);
      const bool is_settled = format.round(x.low()) == format.round(x.high());
      return Bound{x.value, x.radius + (is_settled ? std::fabs(format.round(x.value) - x.value) : other)};
    }
    return rules.between(x.value, std::min(x.low(), format.round(x.low())),
                         std::max(x.high(), format.round(x.high())));
  });
}

Bounded may_round_scaled(DType dtype, const Bounded& operand) {
  const FloatFormat format(dtype);
  return pointwise({operand}, [&](const Arithmetic& rules, std::span<const Bound> in) {
    const Bound x = in[0];
    if (!std::isfinite(x.reach())) return x;
    const double most =
        format.unit_roundoff() * x.reach() + std::min(x.reach(), format.smallest_subnormal() / 2);
    return Bound{x.value, x.radius + (rules.is_typical() ? 0.42 : 1) * most};
  });
}

Bounded loosened(const Bounded& x, double units) {
  Bounded wider = x;
  wider.radius += x.value.isFinite().select(units * Arithmetic::unit * x.value.abs(), 0.0);
  return wider;
}

}  // namespace conformance
