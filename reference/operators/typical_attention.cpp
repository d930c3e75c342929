// As in attention.cpp, a weight matters as far as its value differs from the result. Here the weights' errors
// count as independent, except for those of equal scores and those that grow with the distance from the top.
#include "reference/operators/typical_attention.hpp"

#include <numeric>

#include "reference/numbers/number_format.hpp"
#include "reference/numbers/typical_sum.hpp"

namespace conformance {
namespace {

using Column = Eigen::ArrayXd;
using Row = Eigen::Array<double, 1, Eigen::Dynamic>;
constexpr double unit = Arithmetic::unit;
/// The RMS error of a rounding, as a share of the largest.
constexpr double rms_of_rounding = 0.42;

/// The usual absolute error of each score, which is the relative error of its weight.
Column score_errors(const Bounded& query, const Bounded& keys, const Column& scores, double scale) {
  const Arithmetic& rules = query.rules;
  const auto q = query.value.row(0);
  const auto width = static_cast<double>(query.columns());
  const double top = scores.maxCoeff();
  Column errors = Column::Zero(scores.size());
  for (Eigen::Index j = 0; j < scores.size(); ++j) {
    if (!std::isfinite(scores[j])) continue;
    const auto k = keys.value.row(j);
    const double size = std::fabs(scores[j]);
    const double terms = std::fabs(scale) * std::sqrt((q * k).square().sum());
    const double inherited =
        std::fabs(scale) *
        std::sqrt((query.radius.row(0) * k.abs() + q.abs() * keys.radius.row(j)).square().sum());
    errors[j] =
        rules.accumulation_unit() * ((width / 4 + 6) * size + width / 4 * terms) + inherited +
        rules.operand_unit() / 2 * terms +
        std::max(std::fabs(scale), 1.0) * rules.underflow_error() * (width + q.abs().sum() + k.abs().sum());
    // Eager code stores both operands, the sum, the scaled sum and its gap to the top, each on its own.
    errors[j] +=
        2 * rules.storage_unit() * std::hypot(size, terms, std::min(top - scores[j], 1e3) * 0.7 + 0.7);
  }
  return errors;
}

/// How often an online softmax finds a new maximum and rescales, in the worse of the two directions.
int rescalings(const Column& scores) {
  const auto count = [](const auto& in_order) {
    int found = 0;
    double top = -infinity;
    for (const double score : in_order) {
      found += score > top ? 1 : 0;
      top = std::max(top, score);
    }
    return found;
  };
  return std::max(count(scores), count(scores.reverse()));
}

/// Of the scale itself, or from truncating the operands. It is relative, and the same for every product.
double scale_error_of(const Arithmetic& rules) {
  return 8 * unit + rules.storage_unit() + 0.7 * rules.operand_unit();
}

}  // namespace

Scores typical_scores(const Bounded& query, const Bounded& keys, const Column& products,
                      const Scoring& scoring) {
  const Arithmetic& rules = query.rules;
  Column errors = score_errors(query, keys, products, scoring.scale);
  if (!scoring.changes_scores() && !scoring.sink) return {products, errors};
  // Beside a cap, a bias or a sink, a wrong scale no longer just sharpens the softmax.
  errors += products.isFinite().select(scale_error_of(rules) * products.abs(), 0.0);
  Scores scores = scoring.finish({products, errors}, rules);
  scores.radius += 1.4 * rules.storage_unit() * (scores.value.maxCoeff() - scores.value).min(1e3);
  return scores;
}

void narrow_to_typical(const Bounded& values, const Scores& scores, Bounded& result, ScaleErrors& of_scale) {
  const Arithmetic& rules = result.rules;
  const Eigen::Index count = scores.value.size();
  Eigen::Index top = 0;
  const Column whole_gap = scores.value.maxCoeff(&top) - scores.value;
  const Column gap = whole_gap.min(1000);
  const Column weights = (-gap).exp();
  const Column share = weights / weights.sum();
  const int rescaled = rescalings(scores.value);
  const Column noise = scores.radius + unit * (4 + 2 * gap + 2 * std::sqrt(rescaled));
  // So large an error may put any key on top, and then no error of the result is usual.
  if ((noise > 0.25 && whole_gap < 100 + 8 * (noise + noise[top])).any()) {
    for (Eigen::Index d = 0; d < result.size(); ++d) result.set(d, Bound::unconstrained());
    return;
  }
  // Many rescalings may all err the same way, so the worst case stays.
  if (rescaled > 64) {
    of_scale.common = infinity;
    return;
  }

  const FloatFormat narrow(rules.grade() == Grade::strict ? DType::float32 : rules.storage());
  const double weight_rounding = rms_of_rounding * narrow.unit_roundoff() + rules.operand_unit() / 2;
  const double least_weight = std::max(narrow.smallest_subnormal() / 2, 0x1p-126);
  std::vector<Eigen::Index> order(static_cast<std::size_t>(count));
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](Eigen::Index j) { return gap[j]; });

  const auto v = values.value.topRows(count);
  const Row average = result.value;
  Row variance = Row::Zero(v.cols());
  Row of_scores = variance;  // These two add up the keys of one score.
  Row of_weights = variance;
  Row sharpened = variance;
  Row underflowed = variance;
  Row inherited = variance;
  const Row direction = average.matrix().stableNormalized().array();
  double along = 0;
  for (auto key = order.begin(); key != order.end(); ++key) {
    const Eigen::Index j = *key;
    of_scores += share[j] * noise[j] * (v.row(j) - average);
    of_weights += (share[j] * weight_rounding + std::min(share[j], least_weight)) * v.row(j);
    sharpened += share[j] * gap[j] * (v.row(j) - average);
    if (share[j] < 2 * least_weight) underflowed += share[j] * v.row(j);
    inherited += share[j] * values.radius.row(j);
    if (key + 1 != order.end() && gap[key[1]] == gap[j]) continue;
    variance += of_scores.square() + of_weights.square();
    along += std::pow((of_scores * direction).sum(), 2);
    of_scores = of_weights = 0;
  }

  // It sharpens or flattens the whole softmax.
  const double scale_error = scale_error_of(rules);
  const double common = typical_sum_error(rules, share) + 4 * unit + 0.7 * rules.operand_unit();
  // Equal weights and the denominator may each be rounded to T, by as much as a rounding can.
  const Row one_way = scale_error * sharpened.abs() + underflowed.abs() + inherited;
  of_scale.common = std::max(of_scale.common, 2 * narrow.unit_roundoff() + 2 * common);
  if (const double size = average.square().sum() + variance.sum() + one_way.square().sum(); size > 0) {
    const double one_way_along = scale_error * std::fabs((sharpened * direction).sum()) +
                                 ((underflowed.abs() + inherited) * direction.abs()).sum();
    of_scale.along += (along + one_way_along * one_way_along) / size;
    of_scale.total += (variance.sum() + one_way.square().sum()) / size;
  }
  for (Eigen::Index d = 0; d < v.cols(); ++d) {
    if (result[d].radius == 0 || !std::isfinite(result[d].reach())) continue;
    const double usual = std::sqrt(variance[d]) + scale_error * std::fabs(sharpened[d]) +
                         std::fabs(underflowed[d]) + inherited[d] +
                         typical_sum_error(rules, share * v.col(d)) + common * std::fabs(average[d]) +
                         static_cast<double>(count) * 0x1p-149;
    result.radius(0, d) = std::min(usual, result[d].radius);
  }
}

}  // namespace conformance
