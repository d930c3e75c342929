// With weights w_j relative to the top key's, each off by at most d_j, the result o moves by exactly
//   sum_j (w'_j - w_j) (v_j - o) / sum_j w'_j,
// so a weight matters only as far as its value differs from the result. Errors are in units of u = 2^-24.
#include "reference/operators/attention.hpp"

#include "reference/numbers/number_format.hpp"
#include "reference/operators/typical_attention.hpp"

namespace conformance {
namespace {

using Column = Eigen::ArrayXd;
constexpr double unit = Arithmetic::unit;
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

Scores score(const Bounded& query, const Bounded& keys, Eigen::Index visible, double scale) {
  const Arithmetic& rules = query.rules;
  const auto q = query.value.row(0);
  const auto q_radius = query.radius.row(0);
  const auto width = static_cast<double>(query.columns());
  // The sum in any order; the scale's own root and division (6u); scaling either operand or the sum, with
  // log2(e) folded in or not (4u). Eager code stores a scaled query, a scaled key and the sum. TF32
  // truncates both operands.
  const double relative =
      width * rules.accumulation_unit() + 10 * unit + 3 * rules.storage_unit() + 2.01 * rules.operand_unit();
  const double enlarged = std::max(std::fabs(scale), 1.0) * 2;
  const double query_size = q.abs().sum();
  Scores scores{Column(visible), Column(visible)};
  for (Eigen::Index j = 0; j < visible; ++j) {
    const auto k = keys.value.row(j);
    const double magnitudes = (q * k).abs().sum();
    const double inherited = (q_radius * k.abs() + (q.abs() + q_radius) * keys.radius.row(j)).sum();
    const double operands = query_size + k.abs().sum();
    scores.value[j] = scale * (q * k).sum();
    scores.radius[j] = std::fabs(scale) * (inherited + relative * (magnitudes + inherited)) +
                       enlarged * rules.underflow_error() * (width + operands);
    if (!std::isfinite(magnitudes)) {
      // A non-finite operand settles the score, unless it meets one that may or may not be zero.
      const bool unsure =
          (q_radius > 0 && q_radius >= q.abs()).any() ||
          (keys.radius.row(j) > 0 && keys.radius.row(j) >= k.abs()).any() ||
          enlarged * (q * k).isFinite().select((q * k).abs(), 0.0).sum() >= rules.overflow_limit();
      scores.radius[j] = unsure && !q.isNaN().any() && !k.isNaN().any() ? infinity : 0;
    } else if (!(enlarged * std::max(magnitudes + inherited, operands) < rules.overflow_limit())) {
      scores.radius[j] = infinity;
    }
  }
  return scores;
}

struct Weights {
  Column value;
  Column least;
  Column error;
};

Weights weigh(const Scores& scores, const Arithmetic& rules) {
  Eigen::Index top = 0;
  const double highest = scores.value.maxCoeff(&top);
  const auto count = static_cast<double>(scores.value.size());
  // An online softmax multiplies a weight by up to n exponentials, each within 4u. Their arguments add up to
  // the gap to the top score, and are rounded, or scaled before they are subtracted. __expf adds 2.35u of it.
  const Column gap = highest - scores.value;
  const double per_gap = (rules.allows(Allowance::fast_intrinsics) ? 4.35 : 2) * unit + rules.storage_unit();
  const Column spread = scores.radius + scores.radius[top] + per_gap * gap + (4 * count + 4) * unit +
                        4 * unit * std::fabs(highest) + 2 * rules.storage_unit();
  Weights weights{Column::Zero(gap.size()), Column::Zero(gap.size()), Column::Zero(gap.size())};
  for (Eigen::Index j = 0; j < gap.size(); ++j) {
    if (gap[j] == infinity) continue;
    const double own_spread = j == top ? 0 : spread[j];
    weights.value[j] = std::exp(-gap[j]);
    weights.least[j] = std::exp(-gap[j] - own_spread);
    weights.error[j] = std::exp(std::min(own_spread - gap[j], 200.0)) - weights.value[j];
  }
  return weights;
}

/// A column of values that are not all finite.
Bound non_finite_average(const Column& values, const Weights& weights, double least_normal) {
  double total = 0;
  for (Eigen::Index j = 0; j < values.size(); ++j) {
    if (std::isfinite(values[j])) continue;
    // A weight that may underflow gives NaN, infinity or, if its key is skipped, neither.
    if (weights.least[j] < least_normal * (weights.value + weights.error).sum()) {
      return Bound::unconstrained();
    }
    total += values[j];
  }
  // The finite values may overflow the other way, and make NaN of it.
  const double opposed = (values.isFinite() && values * total < 0).select(values.abs(), 0.0).sum();
  return opposed * (1 + 0x1p-6) >= FloatFormat(DType::float32).largest() ? Bound::unconstrained()
                                                                         : Bound{total, 0};
}

/// Over as many rows of `values` as there are scores.
Bounded average_of(const Bounded& values, const Scores& scores, const Arithmetic& rules) {
  const Eigen::Index visible = scores.value.size();
  Bounded result(rules, 1, values.columns());
  const auto everywhere = [&](Bound bound) {
    result.value = bound.value;
    result.radius = bound.radius;
    return result;
  };
  if ((scores.value.isNaN() && scores.radius != infinity).any()) return everywhere({not_a_number, 0});
  if ((scores.radius == infinity).any() || !std::isfinite(scores.value.maxCoeff())) {
    return everywhere(Bound::unconstrained());
  }

  const Weights weights = weigh(scores, rules);
  const Column share = weights.value / weights.value.sum();
  const Column most_share = ((weights.value + weights.error) / weights.least.sum()).min(1.0);
  // From the standard grade on, a kernel may hand its tensor cores weights in T.
  const FloatFormat narrow(rules.grade() == Grade::strict ? DType::float32 : rules.storage());
  const double lost_weight = std::max(narrow.smallest_subnormal() / 2, 0x1p-126);
  // Numerator and denominator each take up to n additions and n rescalings, and then there is a division.
  const auto count = static_cast<double>(visible);
  const double roundings = std::expm1(count * rules.accumulation_unit() + (count + 3) * unit +
                                      narrow.unit_roundoff() + 2 * rules.operand_unit());

  using Row = Eigen::Array<double, 1, Eigen::Dynamic>;
  const auto v = values.value.topRows(visible);
  Row average = Row::Zero(v.cols());
  for (Eigen::Index j = 0; j < visible; ++j) average += share[j] * v.row(j);
  Row moved = Row::Zero(v.cols());
  Row farthest = moved;
  Row rounded = moved;
  Row sizes = moved;
  for (Eigen::Index j = 0; j < visible; ++j) {
    moved += weights.error[j] * (v.row(j) - average).abs();
    farthest = farthest.max((v.row(j) - average).abs());
    rounded += (roundings * most_share[j] + std::min(lost_weight, most_share[j] * weights.value.sum())) *
                   v.row(j).abs() +
               most_share[j] * values.radius.row(j);
    sizes += v.row(j).abs();
  }
  moved = (moved / weights.least.sum()).min(farthest);
  result.value = average;
  result.radius = moved + (rounded + roundings * (average.abs() + moved)) / (1 - std::min(roundings, 1.0)) +
                  sizes.min(2 * count * 0x1p-126);
  for (Eigen::Index d = 0; d < v.cols(); ++d) {
    if (!std::isfinite(sizes[d])) {
      result.set(d, non_finite_average(v.col(d), weights, narrow.smallest_normal()));
    } else if (sizes[d] * (1 + roundings) >= FloatFormat(DType::float32).largest() ||
               !std::isfinite(result[d].radius)) {
      result.set(d, Bound::unconstrained());
    }
  }
  return result;
}

}  // namespace

Bounded attend(const Bounded& query, const Bounded& keys, const Bounded& values, Eigen::Index visible,
               const Scoring& scoring, ScaleErrors& of_scale) {
  const Arithmetic& rules = query.rules;
  std::optional<Bounded> with_sink;
  if (scoring.sink) {
    with_sink = zeros(rules, visible + 1, values.columns());
    with_sink->set_block(0, 0, values.block(0, 0, visible, values.columns()));
  }
  const Bounded& weighed = with_sink ? *with_sink : values;
  const Scores products = score(query, keys, visible, scoring.scale);
  const Scores scores = scoring.finish(products, rules);
  Bounded result = average_of(weighed, scores, rules);
  const bool is_ordinary = !scores.value.isNaN().any() && (scores.radius < infinity).all() &&
                           std::isfinite(scores.value.maxCoeff());
  if (rules.is_typical() && is_ordinary)
    narrow_to_typical(weighed, typical_scores(query, keys, products.value, scoring), result, of_scale);
  return result;
}

}  // namespace conformance
