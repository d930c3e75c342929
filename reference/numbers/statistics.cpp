// Errors are counted in units of u = 2^-24.
#include "reference/numbers/statistics.hpp"

#include "reference/numbers/branch_free.hpp"
#include "reference/numbers/typical_sum.hpp"

namespace conformance {
namespace {

using Row = Eigen::ArrayXd;

constexpr double unit = Arithmetic::unit;
constexpr Bound certain_nan{std::numeric_limits<double>::quiet_NaN(), 0};

/// What rounding adds to the mean of these values. The running mean of k of them is rounded by u of itself,
/// and that reaches the result times k / n: in all no more than a sum's n u mean|x|. Each update's difference
/// and division add 5u of at most 2 |x|, and a last division its own.
double error_of_mean(const Arithmetic& rules, const Row& values) {
  const auto count = static_cast<double>(values.size());
  const double size = values.abs().mean();
  const double underflow = size == 0 ? 0 : count * rules.underflow_error();
  const double worst = (count * rules.accumulation_unit() + (10 + division_units) * unit) * size + underflow;
  const double usual = typical_sum_error(rules, values) / count + unit * size + underflow;
  return rules.is_typical() ? std::min(usual, worst) : worst;
}

double log_sum_exp(const Row& x) {
  const double top = x.maxCoeff();
  return top + std::log((x - top).unaryExpr([](double v) { return std::exp(v); }).sum());
}

/// The weights exp(x - max) of a row whose maximum is finite, with errors in terms of their logarithms.
struct Weights {
  Weights(const Bounded& x, Eigen::Index row)
      : top(x.value.row(row).maxCoeff()), shifted(x.value.row(row).transpose() - top) {
    const Arithmetic& rules = x.rules;
    const auto count = static_cast<double>(shifted.size());
    const double loose = rules.allows(Allowance::fast_intrinsics) ? 1 : 0;
    // The subtractions that lead from an element to the last maximum round by u of their total, and __expf
    // adds 2.35u of it. Scaling by log2(e) before the subtraction rounds each side, and the constant.
    const Row distance = shifted.abs();
    const Row own = (exp_units + (1 + 2.35 * loose) * distance +
                     loose * (distance + 2 * std::fabs(top)) * (rules.is_typical() ? 0.5 : 1.5)) *
                        unit +
                    rules.storage_unit() * (1 + distance);
    errors = shifted.isFinite().select(x.radius.row(row).transpose() + own, 0.0);
    total = log_sum_exp(shifted);
    total_error = std::max(log_sum_exp(shifted + errors) - total, total - log_sum_exp(shifted - errors));
    // Each element may bring a new maximum, and so an exponential and a product to all before it.
    const double rescaling = (exp_units + 1) * unit;
    const double stored = rules.storage_unit() + count * rules.underflow_error();
    shared_error = count * (rules.accumulation_unit() + 2 * rescaling) + stored;
    if (!rules.is_typical()) return;
    double records = 0;
    for (double best = -infinity; const double next : shifted) {
      records += next > best ? 1 : 0;
      best = std::max(best, next);
    }
    const Row shares = (shifted - total).unaryExpr([](double v) { return std::exp(v); });
    shared_error = typical_sum_error(rules, shares) + std::sqrt(records) * rescaling / 4 + stored;
    // Independent errors average out, unless they are too large for that to be trusted.
    if (total_error < 0.25) total_error = std::sqrt((shares * errors).square().sum());
  }

  double top;
  Row shifted;
  Row errors;
  /// The logarithm of their sum, and what `errors` do to that.
  double total;
  double total_error;
  /// What summing and rescaling add.
  double shared_error;
};

}  // namespace

Bounded row_means(const Bounded& x) {
  Bounded means = row_sums(x);
  const auto count = static_cast<double>(x.columns());
  for (Eigen::Index row = 0; row < x.rows(); ++row) {
    const Bound sum = means[row];
    if (x.columns() == 0) means.set(row, certain_nan);
    if (x.columns() == 0 || !std::isfinite(sum.reach())) continue;
    const Row values = x.value.row(row).transpose();
    const Row radii = x.radius.row(row).transpose();
    const double inherited = x.rules.is_typical() ? typical_inherited_error(values, radii) / count
                                                  : radii.mean() * (1 + (count + 16) * 2 * unit);
    means.set(row, x.rules.rounded({sum.value / count, inherited + error_of_mean(x.rules, values)}, 1));
  }
  return means;
}

// The deviation moves no further than the RMS of the elements' errors. Welford's running mean, off by d, is
// such an error in each factor of its terms, and two passes add just d². A sum of squares less a squared sum
// errs by u mean², which is far more once the mean is large beside the deviation.
Bounded row_variances(const Bounded& x) {
  Bounded variances(x.rules, x.rows(), 1);
  const auto count = static_cast<double>(x.columns());
  for (Eigen::Index row = 0; row < x.rows(); ++row) {
    const Row values = x.value.row(row).transpose();
    if (x.columns() == 0 || !values.isFinite().all()) {
      variances.set(row, certain_nan);
      continue;
    }
    const Row squares = (values - values.mean()).square();
    const double variance = squares.mean();
    const double moved = std::sqrt(x.radius.row(row).square().mean()) + error_of_mean(x.rules, values) +
                         x.rules.storage_unit() * std::sqrt(values.square().mean());
    const double deviation = std::sqrt(variance);
    const double high = (deviation + moved) * (deviation + moved);
    const double summed = x.rules.is_typical() ? typical_sum_error(x.rules, squares) / count + 2 * unit * high
                                               : (count * x.rules.accumulation_unit() + 12 * unit) * high;
    const double underflow = high == 0 ? 0 : count * x.rules.underflow_error();
    const double error = high - variance + summed + 3 * x.rules.storage_unit() * high + underflow;
    // A merge squares a difference of means, and multiplies that by two counts before it divides.
    const bool may_overflow = !(4 * count * count * (variance + error) < x.rules.overflow_limit() * 0x1p-2) &&
                              !(x.rules.storage_unit() > 0 && count * high < x.rules.overflow_limit());
    variances.set(row, may_overflow || x.has_lost_element(row)
                           ? Bound::unconstrained()
                           : x.rules.between(variance, std::max(variance - error, 0.0), variance + error));
  }
  return variances;
}

Bounded row_log_sum_exp(const Bounded& x) {
  Bounded result(x.rules, x.rows(), 1);
  for (Eigen::Index row = 0; row < x.rows(); ++row) {
    const double top = x.columns() == 0 ? -infinity : x.value.row(row).maxCoeff<Eigen::PropagateNaN>();
    if (x.has_lost_element(row) || !std::isfinite(top)) {
      result.set(row, std::isfinite(top) ? Bound::unconstrained() : Bound{top, 0});
      continue;
    }
    const Weights weights(x, row);
    // The logarithm has 3 ulp or 2^-21.41 at worst, and may be one to base 2 that is then scaled.
    const double logarithm = (8 * weights.total + 6.1) * unit + x.rules.storage_unit() * weights.total;
    result.set(row, x.rules.rounded(
                        {top + weights.total, weights.total_error + weights.shared_error + logarithm}, 1));
  }
  return result;
}

Bounded row_softmax(const Bounded& x) {
  Bounded result = x;
  for (Eigen::Index row = 0; row < x.rows() && x.columns() > 0; ++row) {
    const Eigen::Index first = row * x.columns();
    const bool is_lost = x.has_lost_element(row);
    if (is_lost || !std::isfinite(x.value.row(row).maxCoeff<Eigen::PropagateNaN>())) {
      for (Eigen::Index k = 0; k < x.columns(); ++k)
        result.set(first + k, is_lost ? Bound::unconstrained() : certain_nan);
      continue;
    }
    const Weights weights(x, row);
    for (Eigen::Index k = 0; k < x.columns(); ++k) {
      const double exponent = weights.shifted[k] - weights.total;
      const double error = weights.errors[k] + weights.total_error + weights.shared_error;
      // However wrong the weights are, none exceeds their sum.
      const double high = std::exp(std::min(exponent + error, weights.shared_error));
      const double value = std::exp(exponent);
      const bool is_narrow = error < 0x1p-6;
      const bool vanishes = x.rules.doubted({exponent, error}).high() < -107.5;
      const Bound exact = is_narrow ? Bound{value, value * std::expm1(error)}
                                    : x.rules.between(value, std::exp(exponent - error), high);
      result.set(first + k, vanishes ? Bound{0, 0}
                            : x.rules.is_typical() && error > 0.25
                                ? Bound::unconstrained()
                                : x.rules.rounded(exact, division_units + 1));
    }
  }
  return result;
}

}  // namespace conformance
