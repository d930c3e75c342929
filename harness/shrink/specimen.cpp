#include "harness/shrink/specimen.hpp"

#include "harness/case/binding.hpp"
#include "reference/evaluation.hpp"
#include "reference/number_format.hpp"

namespace conformance {
namespace {

/// The correctly rounded results. Empty if one is judged in fields.
std::optional<Tensors> reference_results(const BoundCall& bound) {
  Evaluation evaluation(Arithmetic(Grade::strict, bound.op->storage_type(bound.call)));
  evaluation.run_with_true_values(*bound.op, bound.call);
  Tensors results = evaluation.exact();
  for (const Expectation& expectation : evaluation.expectations()) {
    if (!bound.destinations.contains(expectation.output)) return std::nullopt;
    const TensorSpec& spec = bound.result_spec(expectation.output);
    std::vector<std::byte> bytes(spec.bytes());
    for (Eigen::Index i = 0; i < expectation.bounds.size(); ++i) {
      store_bits(bytes.data(), static_cast<std::size_t>(i), size_of(spec.dtype),
                 encode_float(spec.dtype, expectation.true_value(i)));
    }
    results.emplace(expectation.output, Tensor::holding(spec, std::move(bytes)));
  }
  const auto is_given = [&](const auto& destination) { return results.contains(destination.first); };
  if (!std::ranges::all_of(bound.destinations, is_given)) return std::nullopt;
  return results;
}

Specimen specimen_of(const BoundCall& bound, Node node, Expect expect) {
  Specimen specimen{node.op, bound.call.inputs, std::nullopt};
  specimen.inputs.insert(bound.call.reachable.begin(), bound.call.reachable.end());
  for (NodeInput& input : node.inputs) input = {input.parameter, input.parameter};
  for (NodeOutput& output : node.outputs) output.tensor = output.parameter;
  specimen.node = std::move(node);
  if (bound.rejection || expect == Expect::may_reject) {
    specimen.members.push_back({"expect", Json::string(bound.rejection ? "reject" : "may_reject", 0)});
  }
  return specimen;
}

}  // namespace

std::int64_t Specimen::bytes() const {
  std::int64_t total = 0;
  for (const auto& [name, tensor] : inputs) {
    total += tensor.has_contents() ? static_cast<std::int64_t>(tensor.bytes()) : 0;
  }
  return total;
}

Specimen whole_specimen(const Case& item, std::uint64_t seed, std::int64_t steps) {
  Specimen specimen{.op = item.op, .inputs = item.generate_inputs(seed), .node = {}, .steps = steps};
  for (const Json::Member& member : item.body.members()) {
    const std::set<std::string> kept{"attrs", "outputs", "expect", "nodes", "compare", "observer"};
    if (kept.contains(member.key)) specimen.members.push_back(member);
  }
  for (const TensorDefinition& input : item.inputs) {
    Json::Members& members = specimen.input_members[input.name];
    if (input.per_step) {
      Tensor& tensor = specimen.inputs.at(input.name);
      Shape shape = tensor.shape;
      shape.front() = steps;
      tensor = tensor.view(shape);
      members.push_back({"per_step", Json::boolean(true, 0)});
    }
    if (input.edits.empty()) continue;
    Json::Members edits = item.body.at("inputs").at(input.name).at("patches").members();
    std::erase_if(edits, [&](const Json::Member& patch) {
      return patch.value.find("before_step") == nullptr ||
             patch.value.at("before_step").as_integer("before_step") >= steps;
    });
    members.push_back({"patches", Json::container(Json::Kind::array, std::move(edits), 0)});
  }
  return specimen;
}

std::optional<Specimen> call_specimen(const Case& item, std::uint64_t seed, const std::string& label,
                                      std::int64_t step) {
  const bool in_second = item.comparison && label.starts_with("compare/");
  const Program& nodes = in_second ? item.comparison->nodes : item.nodes;
  const Tensors inputs = item.generate_inputs(seed);
  Tensors scope;
  for (std::int64_t now = 0; now <= step; ++now) {
    item.begin_step(now, inputs, seed, scope);
    for (const Node& node : nodes) {
      const BoundCall bound = bind_node(node, scope);
      if (now == step && (in_second ? "compare/" : "") + node.label == label)
        return specimen_of(bound, node, item.expect);
      const std::optional<Tensors> results = bound.rejection ? std::nullopt : reference_results(bound);
      if (!results) return std::nullopt;
      publish(bound, *results, scope);
    }
  }
  return std::nullopt;
}

}  // namespace conformance
