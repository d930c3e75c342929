#include "reference/numbers/bounded.hpp"

#include <array>
#include <stdexcept>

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

}  // namespace

Bounded::Bounded(const Arithmetic& arithmetic, Eigen::Index rows, Eigen::Index columns)
    : rules(arithmetic), value(rows, columns), radius(rows, columns) {}

Bounded::Bounded(const Arithmetic& arithmetic, Bound scalar) : Bounded(arithmetic, 1, 1) { set(0, scalar); }

Bounded Bounded::unconstrained(const Arithmetic& arithmetic, Eigen::Index rows, Eigen::Index columns) {
  Bounded open = zeros(arithmetic, rows, columns);
  open.radius = infinity;
  return open;
}

bool Bounded::has_lost_element(Eigen::Index row) const {
  return (value.row(row).isFinite() && value.row(row).abs() + radius.row(row) >= rules.overflow_limit())
      .any();
}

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

Bounded pointwise(Operands operands, const PointRule& rule) {
  return elementwise(operands, [&](const Arithmetic& rules, const auto& x) { return rule(rules, x); });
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
