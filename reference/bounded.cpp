#include "reference/bounded.hpp"

#include <array>
#include <stdexcept>

namespace conformance {
namespace {

using Operands = std::initializer_list<std::reference_wrapper<const Bounded>>;

Eigen::Index broadcast(Eigen::Index a, Eigen::Index b) {
  if (a != b && a != 1 && b != 1) throw std::logic_error("bounded operands do not broadcast");
  return a == 1 ? b : a;
}

/// Applies `rule(arithmetic, operand bounds)` at every position of the broadcast operands.
template <class Rule>
Bounded elementwise(Operands operands, Rule rule) {
  constexpr std::size_t most = 8;
  struct Cursor {
    const Bounded* operand;
    Eigen::Index row_step, column_step;
  };
  std::array<Cursor, most> cursors{};
  std::size_t count = 0;
  Eigen::Index rows = 1;
  Eigen::Index columns = 1;
  for (const Bounded& operand : operands) {
    rows = broadcast(rows, operand.rows());
    columns = broadcast(columns, operand.columns());
    cursors.at(count++) = {&operand, operand.rows() == 1 ? 0 : operand.columns(),
                           operand.columns() == 1 ? 0 : 1};
  }

  Bounded result(cursors[0].operand->rules, rows, columns);
  std::array<Bound, most> bounds{};
  for (Eigen::Index row = 0; row < rows; ++row) {
    for (Eigen::Index column = 0; column < columns; ++column) {
      for (std::size_t k = 0; k < count; ++k) {
        bounds[k] = (*cursors[k].operand)[row * cursors[k].row_step + column * cursors[k].column_step];
      }
      result.set(row * columns + column, rule(result.rules, std::span<const Bound>(bounds.data(), count)));
    }
  }
  return result;
}

}  // namespace

Bounded::Bounded(const Arithmetic& arithmetic, Eigen::Index rows, Eigen::Index columns)
    : rules(arithmetic), value(rows, columns), radius(rows, columns) {}

Bounded::Bounded(const Arithmetic& arithmetic, Bound scalar) : Bounded(arithmetic, 1, 1) { set(0, scalar); }

Bounded Bounded::under(const Arithmetic& other) const {
  Bounded copy = *this;
  copy.rules = other;
  return copy;
}

Bounded operator+(const Bounded& a, const Bounded& b) {
  return elementwise({a, b}, [](const Arithmetic& rules, auto x) { return rules.add(x[0], x[1]); });
}

Bounded operator*(const Bounded& a, const Bounded& b) { return product({a, b}); }

Bounded operator/(const Bounded& a, const Bounded& b) {
  return elementwise({a, b}, [](const Arithmetic& rules, auto x) { return rules.divide(x[0], x[1]); });
}

Bounded product(Operands factors) {
  return elementwise(factors, [](const Arithmetic& rules, auto x) { return rules.product(x); });
}

Bounded row_sums(const Bounded& x) {
  Bounded sums(x.rules, x.rows(), 1);
  for (Eigen::Index row = 0; row < x.rows(); ++row) {
    sums.set(row, x.rules.sum(x.value.row(row).sum(), x.radius.row(row).sum(), x.value.row(row).abs().sum(),
                              x.columns()));
  }
  return sums;
}

Bounded rsqrt(const Bounded& x) {
  return elementwise({x}, [](const Arithmetic& rules, auto in) { return rules.rsqrt(in[0]); });
}

Bounded sigmoid(const Bounded& x) {
  return elementwise({x}, [](const Arithmetic& rules, auto in) { return rules.sigmoid(in[0]); });
}

Bounded softplus(const Bounded& x) {
  return elementwise({x}, [](const Arithmetic& rules, auto in) { return rules.softplus(in[0]); });
}

Bounded round_to(DType dtype, const Bounded& x) {
  return elementwise({x}, [=](const Arithmetic& rules, auto in) { return rules.round_to(dtype, in[0]); });
}

Bounded add_in(DType dtype, const Bounded& a, const Bounded& b) {
  return elementwise({a, b},
                     [=](const Arithmetic& rules, auto x) { return rules.add_in(dtype, x[0], x[1]); });
}

Bounded multiply_in(DType dtype, const Bounded& a, const Bounded& b) {
  return elementwise({a, b},
                     [=](const Arithmetic& rules, auto x) { return rules.multiply_in(dtype, x[0], x[1]); });
}

}  // namespace conformance
