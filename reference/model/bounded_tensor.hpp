// Bounds with any number of axes, and the operations that move them about.
#pragma once

#include "reference/model/tensor.hpp"
#include "reference/numbers/bounded.hpp"

namespace conformance {

struct BoundedTensor {
  /// Takes the elements in row-major order.
  BoundedTensor(Bounded elements, Shape extents);

  /// A row for each run of the last axis.
  Bounded rows;
  Shape shape;
};

/// Where the elements of a view lie among those of a dense tensor.
struct View {
  Shape shape;
  Shape strides;
  std::int64_t offset = 0;

  static View dense(const Shape& shape);
  View permuted(const std::vector<std::size_t>& axes) const;
  View sliced(std::size_t axis, std::int64_t first, std::int64_t count, std::int64_t step = 1) const;
  View broadcast_to(const Shape& wider) const;
  /// Of each element in turn.
  std::vector<std::int64_t> positions() const;
};

// A position counts elements in row-major order. One outside the tensor throws Rejection.
BoundedTensor viewed(const BoundedTensor& x, const View& view);
BoundedTensor overwritten(BoundedTensor x, const View& view, const BoundedTensor& part);
/// An uncertain position gives any of the elements that it may mean.
BoundedTensor gather(const BoundedTensor& x, const BoundedTensor& positions);
/// Of several values for one position, any may stay. An uncertain position leaves open all that it may mean.
BoundedTensor scatter(BoundedTensor x, const BoundedTensor& positions, const BoundedTensor& values);
/// The same, adding in any order.
BoundedTensor scatter_add(BoundedTensor x, const BoundedTensor& positions, const BoundedTensor& values);

/// [batch, m, k] times [batch, k, n], plus an `addend` of the result's shape unless that is null.
BoundedTensor batched_product(const BoundedTensor& a, const BoundedTensor& b, const BoundedTensor* addend);

}  // namespace conformance
