// What each kind of node in a graph computes.
#pragma once

#include <functional>

#include "reference/graph/graph.hpp"

namespace conformance {

using Operands = std::vector<const BoundedTensor*>;

struct Application {
  const GraphNode& node;
  const Operands& operands;
  const Arithmetic& rules;
  /// Whether the inputs are finite, so that any infinity is one that the function writes as a mask.
  bool has_finite_inputs;

  const BoundedTensor& tensor(std::size_t k) const { return *operands.at(k); }
  const Bounded& operator[](std::size_t k) const { return tensor(k).rows; }
};

struct Operation {
  /// The result's elements in row-major order. Elementwise operands have its shape, or one element.
  std::function<Bounded(const Application&)> apply;
  /// A factor on its result could as well be put on its operands.
  bool is_linear = false;
  bool adds = false;
  /// It multiplies or divides its operands.
  bool scales = false;
};

const Operation& operation_named(const std::string& name);

/// From a node's lists: the strides, and then the offset.
View view_of(const GraphNode& node, const Shape& shape);

}  // namespace conformance
