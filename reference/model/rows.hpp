// How a call falls into independent rows. That lets the harness check a huge call piece by piece, and run a
// row alone.
#pragma once

#include "reference/model/call.hpp"

namespace conformance {

/// A tensor seen with the shape `before` + [rows] + `after`.
struct RowAxis {
  Shape before;
  Shape after;

  Shape with_rows(std::int64_t rows) const;
};

struct RowSplit {
  std::int64_t rows = 1;
  /// Inputs and outputs by name. An input that is not listed is shared by all rows.
  std::map<std::string, RowAxis> axes;

  /// The same axis for each of `names`.
  static RowSplit uniform(std::int64_t rows, const Shape& row_shape, const std::vector<std::string>& names);

  Tensor slice(const std::string& name, const Tensor& tensor, std::int64_t first, std::int64_t count) const;
  Tensors slice(const Tensors& tensors, std::int64_t first, std::int64_t count) const;
  /// A valid call that computes just these rows.
  Call slice(const Call& call, std::int64_t first, std::int64_t count) const;
  /// The call with all its rows, that many times over. The contract may not allow so many.
  Call repeat(const Call& call, std::int64_t times) const;
  /// Where element `index` of a slice lies in the whole tensor.
  std::int64_t locate(const std::string& name, std::int64_t index, std::int64_t first,
                      std::int64_t count) const;
  /// The most elements that one row has in any tensor of the call.
  std::int64_t widest_row(const Call& call) const;
};

}  // namespace conformance
