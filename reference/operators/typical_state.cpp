// The state is a float32 running sum at every grade. From `storage` on, what is multiplied with it, and the
// state itself as an operand, may be narrowed a few times on the way, as chunked forms do.
#include "reference/operators/typical_state.hpp"

#include <numeric>

namespace conformance {
namespace {

using Column = TypicalState::Column;
using Row = TypicalState::Row;
constexpr double unit = Arithmetic::unit;
/// How many times a term is narrowed between the inputs and a result.
constexpr double narrowings = 3;

double square(double x) { return x * x; }

Row weighted_sum(const Column& weights, const Array& rows) {
  return (weights.matrix().transpose() * rows.matrix()).array();
}

/// The norm of each column. One that holds a NaN may hide an overflow, and so counts as infinite.
Row reach_of(const Array& squares) {
  const Row norms = weighted_sum(Column::Ones(squares.rows()), squares).sqrt();
  return norms.isNaN().select(infinity, norms);
}

}  // namespace

TypicalState::TypicalState(const Bounded& initial)
    : rules_(initial.rules),
      value_(initial.value),
      variance_(initial.radius.square()),
      drift_(initial.radius),
      terms_(value_.square()),
      key_(Column::Zero(value_.rows())),
      fresh_variance_(Row::Zero(value_.cols())),
      reach_(reach_of(terms_)),
      // The typical storage unit is 0.3 of the largest error, where one rounding alone has an RMS of 0.42.
      narrowing_(square(1.4 * rules_.storage_unit()) + square(0.7 * rules_.operand_unit())) {}

void TypicalState::decay(const Column& logarithms) {
  recent_decays_.at(tokens_++ % recent_decays_.size()) = std::min(logarithms.abs().maxCoeff(), 1e30);
  const double cancelled =
      is_chunked() ? unit * std::reduce(recent_decays_.begin(), recent_decays_.end()) : 0;
  growth_ = std::max(growth_ * std::exp(logarithms.maxCoeff()), 1.0);
  for (Eigen::Index i = 0; i < value_.rows(); ++i) {
    const Bound factor = rules_.exp({logarithms[i], 0});
    if (!(factor.reach() < rules_.overflow_limit())) reach_ = infinity;
    const double exact = std::exp(logarithms[i]);
    const double error = exact * (unit * (2 + std::min(std::fabs(logarithms[i]), 200.0)) + cancelled);
    // A kernel may flush the factor, and from `storage` on keeps it in T.
    const double underflow = std::min(exact, rules_.underflow_error());
    drift_.row(i) = drift_.row(i) * exact + (error + underflow) * value_.row(i).abs();
    variance_.row(i) = variance_.row(i) * square(exact) + square(error + underflow) * value_.row(i).square();
    value_.row(i) *= exact;
    terms_.row(i) *= square(exact);
  }
}

// A chunked form never forms the state within a chunk. It adds up the chunk's first state and all the
// updates, so what a delta step has erased is still among its terms, and cancels only with an error.
void TypicalState::start_terms() {
  const bool ends_chunk = updates_++ % longest_chunk == 0;
  if (is_chunked() && !ends_chunk) return;
  if (is_chunked()) variance_ += narrowing_ * (terms_ - value_.square()).max(0.0);
  terms_ = value_.square();
}

Row TypicalState::sum_variance(const Column& weights, const Row& sum) const {
  const auto count = static_cast<double>(weights.size());
  const double accumulated = square(rules_.accumulation_unit() * (count / 4 + 4));
  const double tiny = rules_.underflow_error();
  // Both factors of each term may be narrowed, and then the sum.
  return weighted_sum((2 * narrowing_ + accumulated) * weights.square() + square(tiny) * count, terms_) +
         (narrowing_ + accumulated) * sum.square() + square(tiny * (count + weights.abs().sum()));
}

void TypicalState::add(const Column& key, const Row& value) {
  start_terms();
  update(key, value, Row::Constant(value.size(), square(rules_.underflow_error())));
}

void TypicalState::add_delta(const Column& key, const Row& value, double beta) {
  start_terms();
  const Row predicted = weighted_sum(key, value_);
  const double tiny = rules_.underflow_error();
  const Row fresh = square(beta) * (sum_variance(key, predicted) +
                                    (narrowings * narrowing_ + square(2 * unit)) * value.square()) +
                    square(tiny) * (4 + value.square() + predicted.square());
  const Row largest = (reach_ * key.abs().sum() + value.abs()) * std::max(std::fabs(beta), 1.0);
  reach_ = (largest < rules_.overflow_limit()).select(reach_, infinity);
  // An error is multiplied by I - beta k k'. If that stretches, the error may lie along k.
  const double stretch = std::fabs(1 - beta * key.square().sum());
  if (stretch > 1) {
    ++stretches_;
    variance_.rowwise() += square(stretch) * variance_.colwise().sum() - variance_.colwise().sum();
  } else {
    const Row inherited = square(beta) * weighted_sum(key.square(), variance_);
    for (Eigen::Index i = 0; i < value_.rows(); ++i) {
      variance_.row(i) =
          (variance_.row(i) * (1 - 2 * beta * square(key[i])) + square(key[i]) * inherited).abs();
    }
  }
  update(key, beta * (value - predicted), fresh);
}

void TypicalState::update(const Column& key, const Row& change, const Row& change_variance) {
  key_ = key;
  longest_key_ = std::max(longest_key_, key.matrix().norm());
  if (is_chunked() && !(square(std::max(longest_key_, 1.0)) * growth_ < rules_.overflow_limit()))
    reach_ = infinity;
  fresh_variance_ = change_variance + narrowing_ * change.square();
  const double tiny = rules_.underflow_error();
  const Row of_key = narrowing_ * change.square();
  for (Eigen::Index i = 0; i < value_.rows(); ++i) {
    terms_.row(i) += square(key[i]) * change.square();
    variance_.row(i) += square(key[i]) * (fresh_variance_ + of_key) + square(unit) * terms_.row(i) +
                        square(tiny) * (1 + change.square());
    drift_.row(i) +=
        rules_.accumulation_unit() / 2 * (value_.row(i).abs() + 2 * std::fabs(key[i]) * change.abs()) +
        0x1p-149;
    value_.row(i) += key[i] * change;
  }
  reach_ = reach_.max(reach_of(terms_)).max(change.abs());
}

Bounded TypicalState::read(const Column& query, double scale) const {
  const Row sum = weighted_sum(query, value_);
  // The last update's error is one for all rows, where `variance_` counts it row by row.
  const double coherent = square((query * key_).sum()) - (query * key_).square().sum();
  const Row variance =
      (weighted_sum(query.square(), variance_) + coherent * fresh_variance_).abs() + sum_variance(query, sum);
  const Row drift = weighted_sum(query.square(), drift_.square()).sqrt() +
                    weighted_sum(query, drift_ * value_.sign()).abs();
  const double growth = query.abs().sum() * std::max(std::fabs(scale), 1.0);
  // A chunked form multiplies the query with the earlier keys too.
  const bool overflows =
      growth * (is_chunked() ? longest_key_ * growth_ : key_.abs().maxCoeff()) >= rules_.overflow_limit();
  return settled(scale * sum,
                 std::fabs(scale) * (variance.sqrt() + drift) +
                     rules_.underflow_error() * (1 + reach_ * std::sqrt(query.size())),
                 overflows ? infinity : growth);
}

Bounded TypicalState::bounds() const {
  const Array narrowed = stored_as == rules_.storage() ? terms_ : (terms_ - value_.square()).abs().eval();
  return settled(value_, (variance_ + narrowing_ * narrowed).sqrt() + drift_, 1);
}

/// `growth` is the most by which a partial result exceeds the state's largest element.
Bounded TypicalState::settled(Array value, Array error, double growth) const {
  Bounded result(rules_, value.rows(), value.cols());
  result.value = std::move(value);
  result.radius = std::move(error);
  // With truncated operands, each step that stretches the state adds the same bias.
  if (is_chunked()) result.radius *= std::sqrt(1 + stretches_);
  for (Eigen::Index i = 0; i < result.size(); ++i) {
    const double reach = std::max(reach_[i % reach_.size()] * std::max(growth, 1.0), result[i].reach());
    if (!(reach < rules_.overflow_limit()) || !std::isfinite(result[i].reach()))
      result.set(i, Bound::unconstrained());
  }
  return result;
}

}  // namespace conformance
