#include "harness/case/program_reader.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "harness/case/node_parser.hpp"
#include "harness/support/names.hpp"

namespace conformance {

ProgramReader::ProgramReader(const Case& item) : case_(item) {
  item.begin_step(0, item.generate_inputs(0), 0, scope_);
}

void ProgramReader::add_nodes(const Json& nodes, Expect of_last) {
  const Json::Members& entries = nodes.as_array("nodes");
  if (entries.empty() || entries.size() > max_nodes) {
    nodes.fail(fmt::format("nodes must list 1 to {} nodes", max_nodes));
  }
  for (const Json::Member& entry : entries) {
    Node node = parse_node(entry.value, nodes_.size());
    if (std::ranges::count(nodes_, node.label, &Node::label) > 0) {
      entry.value.fail("two nodes have this name");
    }
    add(std::move(node), entry.value, &entry == &entries.back() ? of_last : Expect::accept);
  }
}

void ProgramReader::add(Node node, const Json& place, Expect expect) {
  for (NodeInput& input : node.inputs) {
    const auto defined = std::ranges::find(case_.inputs, input.tensor, &TensorDefinition::name);
    if (defined != case_.inputs.end() && !defined->strides.empty() && input.strides.empty()) {
      if (input.shape || input.columns)
        place.fail(input.tensor + " has strides, so a view of it must state its own");
      input.strides = defined->strides;
    }
    if (!scope_.contains(input.tensor)) place.fail(unknown_name("tensor", input.tensor, keys_of(scope_)));
    read_.insert(input.tensor);
  }
  ResolvedCall resolved;
  try {
    resolved = resolve_node(node, scope_);
    check_expectation(resolved, expect == Expect::reject);
    // What earlier nodes write is not known yet. Such calls are checked again before they run.
    const auto is_known = [](const auto& input) { return input.second.source != nullptr; };
    if (!resolved.rejection && std::ranges::all_of(resolved.call.inputs, is_known)) check_addresses(resolved);
  } catch (const InvalidCase& error) {
    place.fail(error.what());
  }
  if (node.op == case_.op) type_parameter_ = resolved.op->type_parameter(resolved.call);

  Tensors results;
  for (const auto& [result, tensor] : resolved.destinations) {
    const TensorSpec& spec = resolved.result_spec(result);
    if (spec.size() > max_tensor_elements) place.fail(result + " would be beyond the limit of 2^40 elements");
    const auto input = std::ranges::find(case_.inputs, tensor, &TensorDefinition::name);
    if (input != case_.inputs.end() && case_.steps > 1 &&
        (input->per_step || (resolved.call.wants(result) && input->spec != spec))) {
      place.fail(fmt::format(
          "{} is carried from step to step, so it must keep its type and shape and cannot be per_step",
          tensor));
    }
    results.emplace(result, Tensor{spec, nullptr});
    writers_.insert_or_assign(tensor, Writer{nodes_.size(), result});
    if (resolved.call.reachable.contains(result)) read_.insert(tensor);
  }
  publish(resolved, results, scope_);
  nodes_.push_back(std::move(node));
}

const TensorSpec& ProgramReader::written(const std::string& tensor, const Json& place) const {
  if (!writers_.contains(tensor)) place.fail(unknown_name("output", tensor, keys_of(writers_)));
  return scope_.at(tensor);
}

}  // namespace conformance
