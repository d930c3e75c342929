#include "reference/operators/attention_scoring.hpp"

namespace conformance {
namespace {

constexpr double unit = Arithmetic::unit;

/// cap * tanh(score / cap).
Bound capped(Bound score, double cap, const Arithmetic& rules) {
  if (score.is_unconstrained() || std::isnan(score.value)) return score;
  const double value = cap * std::tanh(score.value / cap);
  double moved = 0;
  if (std::isfinite(score.value)) {
    // The division may be a product with a rounded reciprocal, into which the scale is folded (4u).
    score.radius += (4 * unit + rules.storage_unit()) * score.reach() + cap * rules.underflow_error();
    moved = std::min(score.radius / std::pow(std::cosh(score.floor() / cap), 2), 2 * cap);
  }
  // tanhf is within 2 ULP (4u), and the hardware's tanh within 2^-11. The product with the cap, and log2(e)
  // with it, adds 3u. From the standard grade on, 2 sigmoid(2x) - 1 may stand for it, whose error is
  // absolute: under 3u from the exponential, 8u from the doubled quotient, and 5u from the two sums.
  const double relative =
      (rules.allows(Allowance::hardware_tanh) ? 0x1p-11 : 0) + 7 * unit + 2 * rules.storage_unit();
  const double absolute = rules.allows(Allowance::fast_intrinsics) ? 16 * unit * cap : 0;
  return {value, moved + relative * (std::fabs(value) + moved) + absolute + rules.underflow_error()};
}

/// A kernel may divide the term by the scale, add it to the raw product and scale the sum (4u).
Bound plus(Bound score, Bound term, const Arithmetic& rules) {
  if (score.is_unconstrained() || term.is_unconstrained()) return Bound::unconstrained();
  const double value = score.value + term.value;
  if (!std::isfinite(value)) return {value, 0};
  const double radius = score.radius + term.radius + rules.underflow_error() +
                        (4 * unit + rules.storage_unit()) * (score.reach() + term.reach());
  return 2 * (value + radius) < rules.overflow_limit() ? Bound{value, radius} : Bound::unconstrained();
}

}  // namespace

Scores Scoring::finish(Scores products, const Arithmetic& rules) const {
  if (!changes_scores() && !sink) return products;
  const Eigen::Index keys = products.value.size();
  const Eigen::Index count = keys + (sink ? 1 : 0);
  Scores scores{Eigen::ArrayXd(count), Eigen::ArrayXd(count)};
  for (Eigen::Index j = 0; j < count; ++j) {
    Bound score = j < keys ? Bound{products.value[j], products.radius[j]} : plus({}, *sink, rules);
    if (j < keys && softcap > 0) score = capped(score, softcap, rules);
    if (j < keys && bias) score = plus(score, (*bias)[j], rules);
    scores.value[j] = score.value;
    scores.radius[j] = score.radius;
  }
  // A mask of the lowest finite number may overflow, which is harmless only while some key is far above it.
  if (!scores.value.isNaN().any() && 4 * scores.value.maxCoeff() <= -rules.overflow_limit())
    scores.radius = infinity;
  return scores;
}

}  // namespace conformance
