#include "reference/numbers/bounded.hpp"

#include <array>
#include <bit>
#include <cstring>
#include <stdexcept>

#include "reference/numbers/typical_sum.hpp"
#include "reference/numbers/vectorised.hpp"

namespace conformance {
namespace {

using Operands = std::initializer_list<std::reference_wrapper<const Bounded>>;

Eigen::Index broadcast(Eigen::Index a, Eigen::Index b) {
  if (a != b && a != 1 && b != 1) throw std::logic_error("bounded operands do not broadcast");
  return a == 1 ? b : a;
}

using Runs = std::span<const BoundRun<const double>>;
constexpr std::size_t most_operands = 8;

CONFORMANCE_VECTORISED void repeat(Bound bound, BoundRun<double> to, Eigen::Index count) {
  for (Eigen::Index i = 0; i < count; ++i) to.value[i] = bound.value;
  for (Eigen::Index i = 0; i < count; ++i) to.radius[i] = bound.radius;
}

/// Calls `rule(arithmetic, operands, result, count)` for runs that cover the broadcast operands.
template <class Rule>
Bounded by_runs(const Arithmetic& arithmetic, Operands operands, Rule rule) {
  if (operands.size() > most_operands) throw std::logic_error("too many bounded operands");
  Eigen::Index rows = 1;
  Eigen::Index columns = 1;
  for (const Bounded& operand : operands) {
    rows = broadcast(rows, operand.rows());
    columns = broadcast(columns, operand.columns());
  }
  Bounded result(arithmetic, rows, columns);
  if (std::ranges::all_of(operands,
                          [&](const Bounded& x) { return x.size() == result.size() || x.size() == 1; })) {
    columns = result.size();
    rows = 1;
  }

  std::array<BoundRun<const double>, most_operands> runs{};
  alignas(64) double repeated[most_operands][2][Arithmetic::longest_run];
  for (Eigen::Index row = 0; row < rows; ++row) {
    for (Eigen::Index column = 0; column < columns; column += Arithmetic::longest_run) {
      const Eigen::Index count = std::min<Eigen::Index>(columns - column, Arithmetic::longest_run);
      for (std::size_t k = 0; k < operands.size(); ++k) {
        const Bounded& x = operands.begin()[k];
        const bool repeats = rows == 1 ? x.size() == 1 : x.columns() == 1;
        const Eigen::Index first = (x.rows() == 1 ? 0 : row * x.columns()) + (repeats ? 0 : column);
        runs[k] = {x.value.data() + first, x.radius.data() + first};
        if (!repeats) continue;
        if (column == 0) {
          repeat(x[first], {repeated[k][0], repeated[k][1]}, count);
        }
        runs[k] = {repeated[k][0], repeated[k][1]};
      }
      const Eigen::Index first = row * columns + column;
      rule(result.rules, Runs(runs.data(), operands.size()),
           BoundRun<double>{result.value.data() + first, result.radius.data() + first}, count);
    }
  }
  return result;
}

/// Applies `rule(arithmetic, operand bounds)` at every position of the broadcast operands.
template <class Rule>
Bounded elementwise(Operands operands, Rule rule) {
  return by_runs(operands.begin()->get().rules, operands,
                 [&](const Arithmetic& rules, Runs runs, BoundRun<double> to, Eigen::Index count) {
                   std::array<Bound, most_operands> bounds{};
                   for (Eigen::Index i = 0; i < count; ++i) {
                     for (std::size_t k = 0; k < runs.size(); ++k) bounds[k] = runs[k][i];
                     to.set(i, rule(rules, bounds));
                   }
                 });
}

CONFORMANCE_VECTORISED bool any_may_be_subnormal(BoundRun<const double> x, Eigen::Index count) {
  std::int64_t found = 0;
  for (Eigen::Index i = 0; i < count; ++i) {
    const double lowest = std::fabs(x.value[i]) - x.radius[i];
    found += static_cast<int>(lowest > 0) & static_cast<int>(lowest < 0x1p-126);
  }
  return found > 0;
}

struct Totals {
  double values;
  double radii;
  double magnitudes;
};

// In four lanes whatever the instructions, so that every processor gives the same bits.
CONFORMANCE_VECTORISED Totals totals_of(BoundRun<const double> terms, Eigen::Index count) {
  using Lanes = double __attribute__((vector_size(32)));
  Lanes values{-0.0, -0.0, -0.0, -0.0};  // Which leaves any term as it is, where 0 would turn -0 into 0.
  Lanes radii{};
  Lanes magnitudes{};
  Eigen::Index first = 0;
  for (; first + 4 <= count; first += 4) {
    Lanes value;
    Lanes radius;
    std::memcpy(&value, terms.value + first, sizeof(Lanes));
    std::memcpy(&radius, terms.radius + first, sizeof(Lanes));
    values += value;
    radii += radius;
    magnitudes += value < 0 ? -value : value;
  }
  const auto sum = [](const Lanes& x) { return (x[0] + x[1]) + (x[2] + x[3]); };
  Totals totals{sum(values), sum(radii), sum(magnitudes)};
  for (; first < count; ++first) {
    totals = {totals.values + terms.value[first], totals.radii + terms.radius[first],
              totals.magnitudes + std::fabs(terms.value[first])};
  }
  return totals;
}

/// The largest power of two that divides every element of the row; infinity for a row of zeros.
double granule_of(const Array& x, Eigen::Index row) {
  int lowest = 4096;
  for (const double item : x.row(row)) {
    const auto bits = std::bit_cast<std::uint64_t>(item);
    const int last_bit =
        static_cast<int>(bits >> 52 & 0x7FF) - 1075 + std::countr_zero(bits | std::uint64_t{1} << 52);
    lowest = std::min(lowest, last_bit + (item == 0 ? 8192 : 0));
  }
  return std::ldexp(1.0, lowest);
}

/// An infinite term settles a sum, unless the finite ones can overflow the other way and make NaN of it.
template <class Terms>
bool may_meet_opposite_infinity(const Arithmetic& rules, double total, const Terms& terms) {
  return std::isinf(total) &&
         (terms.isFinite() && terms * total < 0).select(terms.abs(), 0.0).sum() * (1 + 0x1p-8) >=
             rules.overflow_limit();
}

/// In place of a sum's `worst_case`, unless that is exact or settles nothing.
Bound typical_sum(const Arithmetic& rules, Bound worst_case, const Terms& terms, const Terms& errors) {
  if (worst_case.radius == 0 || !std::isfinite(worst_case.reach())) return worst_case;
  const double usual = typical_sum_error(rules, terms) + typical_inherited_error(terms, errors) +
                       rules.storage_unit() * std::fabs(worst_case.value) + rules.underflow_error();
  return {worst_case.value, std::min(usual, worst_case.radius)};
}

Bound typical_dot(const Bounded& x, Eigen::Index row, const Terms& weights, Bound worst_case) {
  const Eigen::ArrayXd terms = x.value.row(row).transpose() * weights;
  // Truncation takes 0.35 of its largest error from each of the two factors, on average.
  const double relative = Arithmetic::unit / 2 + 0.7 * x.rules.operand_unit();
  return typical_sum(
      x.rules, worst_case, terms,
      x.radius.row(row).transpose() * weights.abs() + relative * terms.abs() + terms.abs().min(0x1p-150));
}

}  // namespace

Bounded::Bounded(const Arithmetic& arithmetic, Eigen::Index rows, Eigen::Index columns)
    : rules(arithmetic), value(rows, columns), radius(rows, columns) {}

Bounded::Bounded(const Arithmetic& arithmetic, Bound scalar) : Bounded(arithmetic, 1, 1) { set(0, scalar); }

Bounded Bounded::block(Eigen::Index row, Eigen::Index column, Eigen::Index rows, Eigen::Index columns) const {
  Bounded part(rules, rows, columns);
  part.value = value.block(row, column, rows, columns);
  part.radius = radius.block(row, column, rows, columns);
  return part;
}

void Bounded::set_block(Eigen::Index row, Eigen::Index column, const Bounded& part) {
  value.block(row, column, part.rows(), part.columns()) = part.value;
  radius.block(row, column, part.rows(), part.columns()) = part.radius;
}

Bounded Bounded::under(const Arithmetic& other) const {
  Bounded copy = *this;
  copy.rules = other;
  return copy;
}

Bounded zeros(const Arithmetic& arithmetic, Eigen::Index rows, Eigen::Index columns) {
  Bounded result(arithmetic, rows, columns);
  result.value = 0;
  result.radius = 0;
  return result;
}

Bounded as_operand(Bounded stored) {
  if (stored.rules.flushes() &&
      any_may_be_subnormal({stored.value.data(), stored.radius.data()}, stored.size())) {
    for (Eigen::Index i = 0; i < stored.size(); ++i) stored.set(i, stored.rules.load(stored[i]));
  }
  return stored;
}

Bounded operator+(const Bounded& a, const Bounded& b) {
  return elementwise({a, b}, [](const Arithmetic& rules, const auto& x) { return rules.add(x[0], x[1]); });
}

Bounded operator*(const Bounded& a, const Bounded& b) { return product({a, b}); }

Bounded operator/(const Bounded& a, const Bounded& b) {
  return elementwise({a, b}, [](const Arithmetic& rules, const auto& x) { return rules.divide(x[0], x[1]); });
}

Bounded product(Operands factors) { return product(factors.begin()->get().rules, factors); }

Bounded product(const Arithmetic& arithmetic, Operands factors) {
  return by_runs(arithmetic, factors,
                 [](const Arithmetic& rules, Runs x, auto to, auto count) { rules.product(x, to, count); });
}

Bounded row_sums(const Bounded& x) {
  Bounded sums(x.rules, x.rows(), 1);
  for (Eigen::Index row = 0; row < x.rows(); ++row) {
    auto [total, radii, magnitudes] =
        totals_of({x.value.row(row).data(), x.radius.row(row).data()}, x.columns());
    if (may_meet_opposite_infinity(x.rules, total, x.value.row(row))) radii = infinity;
    const bool exact = radii == 0 && x.rules.sums_exactly(magnitudes, granule_of(x.value, row));
    const Bound sum = exact ? Bound{total, 0} : x.rules.sum(total, radii, magnitudes, x.columns());
    sums.set(row, x.rules.is_typical()
                      ? typical_sum(x.rules, sum, x.value.row(row).transpose(), x.radius.row(row).transpose())
                      : sum);
  }
  return sums;
}

Bounded dot_rows(const Bounded& x, const Array& weights) {
  const Array sizes = weights.abs();
  const auto dot = [](const auto& a, const auto& b) { return (a * b).sum(); };
  Eigen::ArrayXd weight_granules(weights.rows());
  for (Eigen::Index j = 0; j < weights.rows(); ++j) weight_granules[j] = granule_of(weights, j);

  Bounded dots(x.rules, x.rows(), weights.rows());
  for (Eigen::Index i = 0; i < x.rows(); ++i) {
    const double widest = x.radius.row(i).maxCoeff();
    const double granule = granule_of(x.value, i);
    // A value that may have been flushed makes either NaN or infinity of an infinite weight.
    const bool open = widest == infinity || (widest > 0 && weights.isInf().any());
    for (Eigen::Index j = 0; j < weights.rows(); ++j) {
      const double total = dot(x.value.row(i), weights.row(j));
      const double magnitudes = dot(x.value.row(i).abs(), sizes.row(j));
      const double radii = open || may_meet_opposite_infinity(x.rules, total, x.value.row(i) * weights.row(j))
                               ? infinity
                           : widest == 0 ? 0
                                         : dot(x.radius.row(i), sizes.row(j));
      const bool exact = radii == 0 && x.rules.sums_exactly(magnitudes, granule * weight_granules[j]);
      const Bound sum = exact ? Bound{total, 0} : x.rules.dot(total, radii, magnitudes, x.columns());
      dots.set(i * weights.rows() + j,
               x.rules.is_typical() ? typical_dot(x, i, weights.row(j).transpose(), sum) : sum);
    }
  }
  return dots;
}

Bounded exp(const Bounded& x) {
  return elementwise({x}, [](const Arithmetic& rules, const auto& in) { return rules.exp(in[0]); });
}

Bounded rsqrt(const Bounded& x) {
  return elementwise({x}, [](const Arithmetic& rules, const auto& in) { return rules.rsqrt(in[0]); });
}

Bounded sigmoid(const Bounded& x) {
  return by_runs(x.rules, {x}, [](const Arithmetic& rules, Runs in, auto to, auto count) {
    rules.sigmoid(in[0], to, count);
  });
}

Bounded softplus(const Bounded& x) {
  return elementwise({x}, [](const Arithmetic& rules, const auto& in) { return rules.softplus(in[0]); });
}

Bounded round_to(DType dtype, const Bounded& x) {
  return by_runs(x.rules, {x}, [=](const Arithmetic& rules, Runs in, auto to, auto count) {
    rules.round_to(dtype, in[0], to, count);
  });
}

Bounded add_in(DType dtype, const Bounded& a, const Bounded& b) {
  return by_runs(a.rules, {a, b}, [=](const Arithmetic& rules, Runs in, auto to, auto count) {
    rules.add_in(dtype, in[0], in[1], to, count);
  });
}

Bounded multiply_in(DType dtype, const Bounded& a, const Bounded& b) {
  return by_runs(a.rules, {a, b}, [=](const Arithmetic& rules, Runs in, auto to, auto count) {
    rules.multiply_in(dtype, in[0], in[1], to, count);
  });
}

}  // namespace conformance
