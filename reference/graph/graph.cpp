#include "reference/graph/graph.hpp"

#include "reference/graph/operations.hpp"
#include "reference/numbers/choices.hpp"
#include "reference/numbers/integers.hpp"
#include "reference/numbers/number_format.hpp"
#include "reference/numbers/reductions.hpp"

namespace conformance {
namespace {

/// Scaling each term costs it a rounding, and the scale may be a rounded reciprocal.
constexpr double distribution_units = 2;

/// Decides whether a column may stand at a place of a sorted row, and that none stands at two.
class OrderJudge {
 public:
  explicit OrderJudge(const Bounded& keys) : keys_(keys), sorted_(sorted_rows(keys)) {}

  bool admits(std::int64_t place, std::int64_t column) {
    const std::int64_t element = place - place % keys_.columns() + column;
    return keys_[element].low() <= sorted_[place].high() && sorted_[place].low() <= keys_[element].high() &&
           places_.try_emplace(element, place).first->second == place;
  }

 private:
  const Bounded& keys_;
  Bounded sorted_;
  std::map<std::int64_t, std::int64_t> places_;
};

BoundedTensor input_of(const GraphNode& node, const Call& call, const Evaluation& evaluation) {
  const Tensor& tensor = call.input(node.name);
  const Bounded numbers = evaluation.load(tensor, 1);
  return {tensor.dtype == DType::int64 ? wrapped_to(tensor.dtype, numbers) : numbers, node.shape};
}

}  // namespace

TracedGraph::TracedGraph(std::vector<GraphNode> nodes, std::vector<GraphOutput> outputs)
    : nodes_(std::move(nodes)),
      outputs_(std::move(outputs)),
      is_scaled_(nodes_.size()),
      last_uses_(nodes_.size()) {
  for (const GraphOutput& output : outputs_) last_uses_.at(output.node) = nodes_.size();
  for (std::size_t position = nodes_.size(); position-- > 0;) {
    const GraphNode& node = nodes_[position];
    const Operation& operation = operation_named(node.op);
    for (const std::size_t operand : node.operands) {
      if (operand >= position) throw std::logic_error("a graph's nodes are out of order");
      if (operation.scales || (operation.is_linear && is_scaled_[position])) is_scaled_[operand] = true;
      last_uses_[operand] =
          node.op == "sorting_order" ? nodes_.size() : std::max(last_uses_[operand], position);
    }
    std::ranges::copy_if(node.numbers, std::inserter(masks_, masks_.end()),
                         [](double x) { return std::isinf(x); });
  }
}

BoundedTensor TracedGraph::value_of(std::size_t position, const Values& earlier, const Arithmetic& rules,
                                    bool has_finite_inputs) const {
  const GraphNode& node = nodes_[position];
  const Operation& operation = operation_named(node.op);
  Operands operands;
  Values loosened_terms;
  loosened_terms.reserve(node.operands.size());
  for (const std::size_t index : node.operands) {
    const BoundedTensor& operand = earlier[index];
    operands.push_back(
        operation.adds && is_scaled_[position]
            ? &loosened_terms.emplace_back(loosened(operand.rows, distribution_units), operand.shape)
            : &operand);
  }
  return {operation.apply({node, operands, rules, has_finite_inputs}), node.shape};
}

void TracedGraph::evaluate(const Call& call, Evaluation& evaluation, const Excused& excused) const {
  Values values(nodes_.size(), {Bounded(evaluation.rules(), 0, 0), {0}});
  bool has_finite_inputs = true;
  for (std::size_t position = 0; position < nodes_.size(); ++position) {
    if (nodes_[position].op != "input") continue;
    values[position] = input_of(nodes_[position], call, evaluation);
    has_finite_inputs = has_finite_inputs && values[position].rows.value.isFinite().all();
  }
  for (std::size_t position = 0; position < nodes_.size(); ++position) {
    if (nodes_[position].op == "input") continue;
    values[position] = value_of(position, values, evaluation.rules(), has_finite_inputs);
    for (const std::size_t operand : nodes_[position].operands) {
      if (last_uses_[operand] == position) values[operand] = {Bounded(evaluation.rules(), 0, 0), {0}};
    }
  }
  for (const GraphOutput& output : outputs_) {
    Bounded bounds = values.at(output.node).rows;
    if (const auto own = excused.find(output.name); own != excused.end()) {
      for (const std::int64_t position : own->second) bounds.set(position, Bound::unconstrained());
    }
    is_float(output.dtype) ? expect_floats(output, std::move(bounds), has_finite_inputs, evaluation)
                           : expect_integers(output, bounds, values, evaluation);
  }
}

void TracedGraph::expect_floats(const GraphOutput& output, Bounded bounds, bool keeps_masks,
                                Evaluation& evaluation) const {
  const FloatFormat format(output.dtype);
  const double overflow = format.largest() * (1 + format.unit_roundoff() / 2);
  for (Eigen::Index i = 0; i < bounds.size(); ++i) {
    const bool is_mask = keeps_masks && std::isinf(bounds[i].value) && masks_.contains(bounds[i].value);
    if (!(bounds[i].reach() < overflow) && !is_mask) bounds.set(i, Bound::unconstrained());
  }
  evaluation.expect(output.name, std::move(bounds), ZeroSign::free);
}

// Where several integers are right, the one under judgement is expected if it is among them.
void TracedGraph::expect_integers(const GraphOutput& output, const Bounded& bounds, const Values& values,
                                  Evaluation& evaluation) const {
  // An interval of columns holds many that cannot be meant, so the output is followed back to a sort.
  std::vector<std::int64_t> places = View::dense({bounds.size()}).positions();
  const GraphNode* origin = &nodes_[output.node];
  for (; origin->op == "view" || origin->op == "reshape" || origin->op == "wrapped_to";
       origin = &nodes_[origin->operands[0]]) {
    if (origin->op != "view") continue;
    const std::vector<std::int64_t> sources = view_of(*origin, origin->shape).positions();
    for (std::int64_t& place : places) place = sources.at(static_cast<std::size_t>(place));
  }
  std::optional<OrderJudge> order;
  if (origin->op == "sorting_order") order.emplace(values[origin->operands[0]].rows);

  const Tensor* observed = evaluation.observed(output.name);
  std::vector<std::int64_t> expected =
      observed != nullptr ? observed->integers(0, bounds.size()) : std::vector<std::int64_t>(places.size());
  std::int64_t unconstrained = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const Bound bound = bounds[static_cast<Eigen::Index>(i)];
    const bool is_open = bound.is_unconstrained() || (output.dtype == DType::boolean && bound.radius >= 0.5);
    unconstrained += is_open ? 1 : 0;
    if (is_open) continue;
    const auto [low, high] = whole_ends(bound);
    const auto given = static_cast<double>(expected[i]);
    if (given >= low && given <= high && (!order || order->admits(places[i], expected[i]))) continue;
    const double other = std::clamp(std::round(bound.value), low, high);
    expected[i] = std::llround(other != given ? other : other == low ? high : low);
  }
  evaluation.expect_exactly(output.name, Tensor::of_integers({output.dtype, {bounds.size()}}, expected),
                            unconstrained);
}

}  // namespace conformance
