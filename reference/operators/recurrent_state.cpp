// A delta step multiplies a column's error by I - beta k k', whose 2-norm is max(1, |1 - beta |k|^2|). Radii
// of single elements lose the signs that make it so, and grow by a factor with every token. They are the
// tighter bound for a few tokens and for rows that decay fast, so both are carried and the smaller is used.
#include "reference/operators/recurrent_state.hpp"

namespace conformance {
namespace {

using Column = RecurrentState::Column;
using Row = RecurrentState::Row;

Row weighted_sum(const Column& weights, const Array& rows) {
  return (weights.matrix().transpose() * rows.matrix()).array();
}

Row column_norms(const Array& rows) { return weighted_sum(Column::Ones(rows.rows()), rows.square()).sqrt(); }

/// NaN counts as zero: it makes a result certain, and says nothing about overflow.
Row column_reach(const Array& sizes) {
  Row reach = Row::Zero(sizes.cols());
  for (Eigen::Index i = 0; i < sizes.rows(); ++i) reach = (sizes.row(i) > reach).select(sizes.row(i), reach);
  return reach;
}

}  // namespace

RecurrentState::RecurrentState(Bounded initial)
    : state_(std::move(initial)),
      norm_(column_norms(state_.radius)),
      terms_(state_.value.abs()),
      undecayed_(Array::Zero(state_.rows(), state_.columns())),
      lost_(decltype(lost_)::Constant(state_.columns(), false)),
      rounding_(Arithmetic::unit + state_.rules.storage_unit()),
      underflow_(state_.rules.underflow_error()) {}

void RecurrentState::note_reach(const Row& reach) {
  lost_ = lost_ || reach * (1 + 0x1p-6) >= state_.rules.overflow_limit();
}

void RecurrentState::decay(const Column& logarithms) {
  const Arithmetic& rules = state_.rules;
  Array local(state_.rows(), state_.columns());
  undecayed_ = state_.value.abs() + state_.radius;
  double largest = 0;
  for (Eigen::Index i = 0; i < state_.rows(); ++i) {
    const Bound factor = rules.exp(rules.load(logarithms[i]));
    if (factor.reach() >= rules.overflow_limit()) lost_ = true;
    local.row(i) =
        (factor.radius + rounding_ * factor.reach()) * (state_.value.row(i).abs() + state_.radius.row(i)) +
        underflow_;
    state_.value.row(i) *= factor.value;
    state_.radius.row(i) = state_.radius.row(i) * factor.value + local.row(i);
    largest = std::max(largest, factor.value);
  }
  norm_ = norm_ * largest + column_norms(local);
}

/// What the roundings of sum_i weights_i sizes_ij add, in any order. An operand may also be flushed.
Row RecurrentState::sum_error(const Column& weights, const Array& sizes) const {
  const auto count = static_cast<double>(weights.size());
  const double relative = count * Arithmetic::unit + 2 * state_.rules.storage_unit();
  return weighted_sum(relative * weights.abs() + underflow_, sizes) +
         underflow_ * (2 * count + weights.abs().sum());
}

Row RecurrentState::inherited_error(const Column& weights) const {
  const Row by_element = weighted_sum(weights.abs(), state_.radius);
  const Row by_norm = weights.matrix().norm() * norm_;
  return (by_norm < by_element).select(by_norm, by_element);
}

void RecurrentState::add(const Column& key, const Row& value) {
  update(key, value, Row::Constant(value.size(), underflow_), Row::Zero(value.size()));
}

void RecurrentState::add_delta(const Column& key, const Row& value, double beta) {
  const Array sizes = state_.value.abs() + state_.radius;
  const Row magnitudes = weighted_sum(key.abs(), sizes) + value.abs();
  note_reach(magnitudes * std::max(std::fabs(beta), 1.0));
  note_reach(weighted_sum(key.abs(), undecayed_) * std::max(std::fabs(beta), 1.0));
  // Besides the sum: the subtraction, and beta applied to the difference, to both its terms, or to the key.
  const Row local = std::fabs(beta) * (sum_error(key, sizes) + 2 * rounding_ * magnitudes) +
                    underflow_ * (2 + std::fabs(beta) + magnitudes);
  const Row inherited = std::fabs(beta) * inherited_error(key);
  norm_ *= std::max(1.0, std::fabs(1 - beta * key.square().sum()));
  update(key, beta * (value - weighted_sum(key, state_.value)), local, inherited);
}

/// The `inherited` part of the change's error is in `norm_` already.
void RecurrentState::update(const Column& key, const Row& change, const Row& local_error,
                            const Row& inherited) {
  const Row reach = change.abs() + local_error + inherited;
  note_reach(reach);
  key_reach_ = key.abs().maxCoeff();
  Array local(state_.rows(), state_.columns());
  for (Eigen::Index i = 0; i < state_.rows(); ++i) {
    const double size = std::fabs(key[i]);
    terms_.row(i) = state_.value.row(i).abs() + state_.radius.row(i) + size * reach;
    local.row(i) = size * local_error + rounding_ * (size * reach + terms_.row(i)) + underflow_ * (2 + reach);
    state_.value.row(i) += key[i] * change;
    state_.radius.row(i) += local.row(i) + size * inherited;
  }
  norm_ += column_norms(local);
  for (Eigen::Index i = 0; i < state_.rows(); ++i) {
    state_.radius.row(i) = (norm_ < state_.radius.row(i)).select(norm_, state_.radius.row(i));
  }
  note_reach(column_reach(terms_));
}

// From `terms_`, since a kernel may read the state and the update apart, as q . A + (q . k) u.
Bounded RecurrentState::read(const Column& query, double scale) const {
  const Row magnitudes = weighted_sum(query.abs(), terms_);
  Bounded result(state_.rules, 1, state_.columns());
  result.value = scale * weighted_sum(query, state_.value);
  // The scale's own root and division take 6u, and applying it and joining two parts one rounding each.
  result.radius = std::fabs(scale) * (inherited_error(query) + sum_error(query, terms_) +
                                      (6 * Arithmetic::unit + 2 * rounding_) * magnitudes) +
                  underflow_ * (1 + magnitudes + weighted_sum(Column::Ones(query.size()), terms_));
  const Row reach =
      magnitudes.max(weighted_sum(query.abs(), undecayed_)).max(query.abs().sum() * key_reach_) *
      std::max(std::fabs(scale), 1.0) * (1 + 0x1p-6);
  result = settled(std::move(result));
  for (Eigen::Index j = 0; j < result.size(); ++j) {
    if (!std::isnan(result[j].value) && reach[j] >= state_.rules.overflow_limit())
      result.set(j, Bound::unconstrained());
  }
  return result;
}

Bounded RecurrentState::settled(Bounded result) const {
  for (Eigen::Index i = 0; i < result.rows(); ++i) {
    for (Eigen::Index j = 0; j < result.columns(); ++j) {
      const Eigen::Index at = i * result.columns() + j;
      if (!lost_[j] && std::isnan(result[at].value)) {
        result.radius(i, j) = 0;
      } else if (lost_[j] || !std::isfinite(result[at].reach())) {
        result.set(at, Bound::unconstrained());
      }
    }
  }
  return result;
}

}  // namespace conformance
