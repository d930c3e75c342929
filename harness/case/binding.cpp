#include "harness/case/binding.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace conformance {
namespace {

TensorSpec plausible_spec(const BoundCall& bound, const NodeOutput& output) {
  TensorSpec spec{bound.op->type_parameter(bound.call).value_or(DType::float32), {1}};
  try {
    spec = bound.op->output_spec(bound.call, output.parameter);
  } catch (const Rejection&) {
    // An input that fixes the shape is missing, so borrow the shape of one that is there.
    if (!bound.call.inputs.empty()) spec.shape = bound.call.inputs.begin()->second.shape;
  }
  return {output.dtype.value_or(spec.dtype), output.shape.value_or(spec.shape)};
}

void check_aliases(const BoundCall& bound) {
  for (const OutputParameter& parameter : bound.op->signature().outputs) {
    const auto alias = bound.aliases.find(parameter.name);
    if (alias == bound.aliases.end()) continue;
    const auto& [input, offset] = alias->second;
    if (offset != 0 || std::ranges::count(parameter.in_place_over, input) == 0 ||
        bound.call.input(input).spec() != bound.call.outputs.at(parameter.name)) {
      throw Rejection(
          fmt::format("{} overlaps {} in a way that the contract does not allow", parameter.name, input));
    }
  }
}

}  // namespace

BoundCall bind_node(const Node& node, const Tensors& scope) {
  BoundCall bound{find_operator(node.op), {node.attributes, {}, {}}};
  Call& call = bound.call;
  for (const AttributeParameter& parameter : bound.op->signature().attributes) {
    if (!parameter.required) call.attributes.emplace(parameter.name, parameter.value);
  }
  for (const NodeInput& input : node.inputs) {
    const Tensor& tensor = scope.at(input.tensor);
    if (input.shape && element_count(*input.shape) != tensor.size()) {
      throw std::invalid_argument(fmt::format("{} has the shape {} and cannot be seen as {}", input.tensor,
                                              to_text(tensor.shape), to_text(*input.shape)));
    }
    call.inputs.emplace(input.parameter, tensor.view(input.shape.value_or(tensor.shape)));
  }
  for (const NodeOutput& output : node.outputs) {
    call.outputs.emplace(output.parameter, plausible_spec(bound, output));
    if (!output.alias.empty())
      bound.aliases.emplace(output.parameter, Alias{output.alias, output.alias_offset});
  }
  try {
    bound.op->validate(call);
    check_aliases(bound);
  } catch (const Rejection& rejection) {
    bound.rejection = rejection.what();
  }
  return bound;
}

void publish(const Node& node, const Tensors& results, Tensors& scope) {
  for (const NodeOutput& output : node.outputs)
    scope.insert_or_assign(output.tensor, results.at(output.parameter));
}

}  // namespace conformance
