#include "harness/shrink/explicit_case.hpp"

#include "harness/case/resolved_call.hpp"
#include "reference/model/evaluation.hpp"
#include "reference/numbers/number_format.hpp"

namespace conformance {
namespace {

/// The correctly rounded results. Empty if one is judged in fields.
std::optional<Tensors> reference_results(const ResolvedCall& resolved) {
  Evaluation evaluation(Arithmetic(Grade::strict, resolved.op->storage_type(resolved.call)));
  evaluation.run_with_true_values(*resolved.op, resolved.call);
  Tensors results = evaluation.exact();
  for (const Expectation& expectation : evaluation.expectations()) {
    if (!resolved.destinations.contains(expectation.output)) return std::nullopt;
    const TensorSpec& spec = resolved.result_spec(expectation.output);
    std::vector<std::byte> bytes(spec.bytes());
    for (Eigen::Index i = 0; i < expectation.bounds.size(); ++i) {
      store_bits(bytes.data(), static_cast<std::size_t>(i), size_of(spec.dtype),
                 encode_float(spec.dtype, expectation.true_value(i)));
    }
    results.emplace(expectation.output, Tensor::holding(spec, std::move(bytes)));
  }
  const auto is_given = [&](const auto& destination) { return results.contains(destination.first); };
  if (!std::ranges::all_of(resolved.destinations, is_given)) return std::nullopt;
  return results;
}

ExplicitCase spell_out(const ResolvedCall& resolved, Node node, Expect expect) {
  ExplicitCase spelt_out{node.op, resolved.call.inputs, std::nullopt};
  spelt_out.inputs.insert(resolved.call.reachable.begin(), resolved.call.reachable.end());
  for (NodeInput& input : node.inputs) input = {input.parameter, input.parameter};
  for (NodeOutput& output : node.outputs) {
    output.tensor = output.parameter;
    output.strides.clear();
  }
  spelt_out.node = std::move(node);
  if (resolved.rejection || expect == Expect::may_reject) {
    spelt_out.members.push_back({"expect", Json::string(resolved.rejection ? "reject" : "may_reject", 0)});
  }
  return spelt_out;
}

}  // namespace

std::int64_t ExplicitCase::bytes() const {
  std::int64_t total = 0;
  for (const auto& [name, tensor] : inputs) {
    total += tensor.has_contents() ? static_cast<std::int64_t>(tensor.bytes()) : 0;
  }
  return total;
}

ExplicitCase spell_out_case(const Case& item, std::uint64_t seed, std::int64_t steps) {
  ExplicitCase spelt_out{.op = item.op, .inputs = item.generate_inputs(seed), .node = {}, .steps = steps};
  for (const Json::Member& member : item.body.members()) {
    const std::set<std::string> kept{"attrs", "outputs", "expect", "nodes", "compare", "observer"};
    if (kept.contains(member.key)) spelt_out.members.push_back(member);
  }
  for (const TensorDefinition& input : item.inputs) {
    Json::Members& members = spelt_out.input_members[input.name];
    if (input.per_step) {
      Tensor& tensor = spelt_out.inputs.at(input.name);
      Shape shape = tensor.shape;
      shape.front() = steps;
      tensor = tensor.view(shape);
      members.push_back({"per_step", Json::boolean(true, 0)});
    }
    if (!input.strides.empty())
      members.push_back({"strides", item.body.at("inputs").at(input.name).at("strides")});
    if (input.edits.empty()) continue;
    Json::Members edits = item.body.at("inputs").at(input.name).at("patches").members();
    std::erase_if(edits, [&](const Json::Member& patch) {
      return patch.value.find("before_step") == nullptr ||
             patch.value.at("before_step").as_integer("before_step") >= steps;
    });
    members.push_back({"patches", Json::container(Json::Kind::array, std::move(edits), 0)});
  }
  return spelt_out;
}

std::optional<ExplicitCase> spell_out_call(const Case& item, std::uint64_t seed, const std::string& label,
                                           std::int64_t step) {
  const bool in_second = item.comparison && label.starts_with("compare/");
  const Program& nodes = in_second ? item.comparison->nodes : item.nodes;
  const Tensors inputs = item.generate_inputs(seed);
  Tensors scope;
  for (std::int64_t now = 0; now <= step; ++now) {
    item.begin_step(now, inputs, seed, scope);
    for (const Node& node : nodes) {
      const ResolvedCall resolved = resolve_node(node, scope);
      if (now == step && (in_second ? "compare/" : "") + node.label == label)
        return spell_out(resolved, node, item.expect);
      const std::optional<Tensors> results = resolved.rejection ? std::nullopt : reference_results(resolved);
      if (!results) return std::nullopt;
      publish(resolved, *results, scope);
    }
  }
  return std::nullopt;
}

}  // namespace conformance
