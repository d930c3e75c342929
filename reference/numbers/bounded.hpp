// Matrices of bounds, so that a reference reads like its formula. A single row or column broadcasts.
#pragma once

#include <Eigen/Core>
#include <functional>
#include <initializer_list>

#include "reference/numbers/bound.hpp"

namespace conformance {

using Array = Eigen::Array<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

struct Bounded {
  Bounded(const Arithmetic& arithmetic, Eigen::Index rows, Eigen::Index columns);
  Bounded(const Arithmetic& arithmetic, Bound scalar);
  static Bounded unconstrained(const Arithmetic& arithmetic, Eigen::Index rows, Eigen::Index columns);

  Eigen::Index rows() const { return value.rows(); }
  Eigen::Index columns() const { return value.cols(); }
  Eigen::Index size() const { return value.size(); }

  /// By row-major position.
  Bound operator[](Eigen::Index i) const { return {value.data()[i], radius.data()[i]}; }
  void set(Eigen::Index i, Bound bound) {
    value.data()[i] = bound.value;
    radius.data()[i] = bound.radius;
  }

  /// Whether the row has a finite value whose interval reaches the overflow limit.
  bool has_lost_element(Eigen::Index row) const;

  Bounded block(Eigen::Index row, Eigen::Index column, Eigen::Index rows, Eigen::Index columns) const;
  void set_block(Eigen::Index row, Eigen::Index column, const Bounded& part);

  /// The same numbers, with later operations following other rules.
  Bounded under(const Arithmetic& other) const;

  Arithmetic rules;
  Array value;
  Array radius;
};

Bounded zeros(const Arithmetic& arithmetic, Eigen::Index rows, Eigen::Index columns);
/// Stored values as arithmetic reads them, which may flush subnormals.
Bounded as_operand(Bounded stored);

Bounded operator+(const Bounded& a, const Bounded& b);
Bounded operator*(const Bounded& a, const Bounded& b);
Bounded operator/(const Bounded& a, const Bounded& b);
/// Up to eight factors, in any association.
Bounded product(std::initializer_list<std::reference_wrapper<const Bounded>> factors);
/// The same under other rules than the first factor's.
Bounded product(const Arithmetic& arithmetic,
                std::initializer_list<std::reference_wrapper<const Bounded>> factors);
/// Applies a rule of one's own at every position.
using PointRule = std::function<Bound(const Arithmetic&, std::span<const Bound> operands)>;
Bounded pointwise(std::initializer_list<std::reference_wrapper<const Bounded>> operands,
                  const PointRule& rule);

// These are in any order, and have no radius where every order is provably exact.
/// One column.
Bounded row_sums(const Bounded& x);
/// Each row of `x` with each row of `weights`, which are exact.
Bounded dot_rows(const Bounded& x, const Array& weights);
/// Both sides may be uncertain. `addend` has the result's shape, and is one more term of each sum.
Bounded matrix_product(const Bounded& a, const Bounded& b, const Bounded& addend);
/// Element k of a row is the sum of its first k + 1.
Bounded running_sums(const Bounded& x);

Bounded exp(const Bounded& x);
Bounded rsqrt(const Bounded& x);
Bounded sigmoid(const Bounded& x);
Bounded softplus(const Bounded& x);

Bounded round_to(DType dtype, const Bounded& x);
Bounded add_in(DType dtype, const Bounded& a, const Bounded& b);
Bounded multiply_in(DType dtype, const Bounded& a, const Bounded& b);

}  // namespace conformance
