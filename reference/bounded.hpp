// Matrices of bounds, so that a reference reads like its formula. A single row or column broadcasts.
#pragma once

#include <Eigen/Core>
#include <functional>
#include <initializer_list>

#include "reference/bound.hpp"

namespace conformance {

using Array = Eigen::Array<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

struct Bounded {
  Bounded(const Arithmetic& arithmetic, Eigen::Index rows, Eigen::Index columns);
  Bounded(const Arithmetic& arithmetic, Bound scalar);

  Eigen::Index rows() const { return value.rows(); }
  Eigen::Index columns() const { return value.cols(); }
  Eigen::Index size() const { return value.size(); }

  /// By row-major position.
  Bound operator[](Eigen::Index i) const { return {value.data()[i], radius.data()[i]}; }
  void set(Eigen::Index i, Bound bound) {
    value.data()[i] = bound.value;
    radius.data()[i] = bound.radius;
  }

  /// The same numbers, with later operations following other rules.
  Bounded under(const Arithmetic& other) const;

  Arithmetic rules;
  Array value;
  Array radius;
};

Bounded operator+(const Bounded& a, const Bounded& b);
Bounded operator*(const Bounded& a, const Bounded& b);
Bounded operator/(const Bounded& a, const Bounded& b);
/// Up to eight factors, in any association.
Bounded product(std::initializer_list<std::reference_wrapper<const Bounded>> factors);
/// One column: each row summed in any order.
Bounded row_sums(const Bounded& x);
Bounded rsqrt(const Bounded& x);
Bounded sigmoid(const Bounded& x);
Bounded softplus(const Bounded& x);

Bounded round_to(DType dtype, const Bounded& x);
Bounded add_in(DType dtype, const Bounded& a, const Bounded& b);
Bounded multiply_in(DType dtype, const Bounded& a, const Bounded& b);

}  // namespace conformance
