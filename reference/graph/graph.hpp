// A reference that is data: the operations that a traced function made for one call's shapes.
#pragma once

#include <set>

#include "reference/model/bounded_tensor.hpp"
#include "reference/model/call.hpp"
#include "reference/model/evaluation.hpp"

namespace conformance {

struct GraphNode {
  std::string op;
  Shape shape;
  /// Positions of earlier nodes.
  std::vector<std::size_t> operands;
  /// An operation's own parameters: lists of integers, the name of an input or a type, and a constant's
  /// values.
  std::vector<Shape> lists;
  std::string name;
  std::vector<double> numbers;
};

struct GraphOutput {
  std::string name;
  DType dtype;
  std::size_t node;
};

/// By output: the positions that are to get no bound.
using Excused = std::map<std::string, std::vector<std::int64_t>>;

class TracedGraph {
 public:
  TracedGraph(std::vector<GraphNode> nodes, std::vector<GraphOutput> outputs);

  /// Outputs are unconstrained where they are not finite, but for the infinities of a mask. Throws Rejection
  /// for an index out of range.
  void evaluate(const Call& call, Evaluation& evaluation, const Excused& excused = {}) const;

 private:
  using Values = std::vector<BoundedTensor>;

  BoundedTensor value_of(std::size_t position, const Values& earlier, const Arithmetic& rules,
                         bool has_finite_inputs) const;
  void expect_floats(const GraphOutput& output, Bounded bounds, bool keeps_masks,
                     Evaluation& evaluation) const;
  void expect_integers(const GraphOutput& output, const Bounded& bounds, const Values& values,
                       Evaluation& evaluation) const;

  std::vector<GraphNode> nodes_;
  std::vector<GraphOutput> outputs_;
  /// By node: whether its result is later multiplied or divided, which a kernel may do to its terms instead.
  std::vector<bool> is_scaled_;
  /// By node: the last that reads it. It is beyond the end for those that the outputs are judged by.
  std::vector<std::size_t> last_uses_;
  /// The infinities among the nodes' own numbers.
  std::set<double> masks_;
};

}  // namespace conformance
