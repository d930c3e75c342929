#include "harness/values/program_bounds.hpp"

#include <nlohmann/json.hpp>

#include "harness/case/resolved_call.hpp"
#include "reference/numbers/number_format.hpp"

namespace conformance {
namespace {

constexpr std::int64_t most_elements = 1 << 24;

/// Every value that an intermediate may have, whether it is stored in its type or an optimiser keeps it
/// wider.
class UncertainBytes final : public ByteSource {
 public:
  UncertainBytes(const Expectation& expectation, DType dtype)
      : size_(size_of(dtype)), bytes_(static_cast<std::size_t>(expectation.bounds.size()) * size_) {
    const FloatFormat format(dtype);
    for (Eigen::Index i = 0; i < expectation.bounds.size(); ++i) {
      const Bound bound = expectation.bounds[i];
      const Bound other = expectation.alternative ? (*expectation.alternative)[i] : bound;
      const double stored = format.round(bound.value);
      const double reach = std::max(bound.reach(), other.reach());
      double radius = std::max(bound.radius, std::fabs(other.value - bound.value) + other.radius) +
                      std::fabs(stored - bound.value) + format.unit_roundoff() * reach +
                      format.smallest_subnormal() / 2;
      if (!(reach < format.largest())) radius = std::isnan(stored) && std::isnan(other.value) ? 0 : infinity;
      store_bits(bytes_.data(), static_cast<std::size_t>(i), size_,
                 format.encode(radius == infinity ? 0 : stored));
      radii_.push_back(radius);
    }
  }

  void read(std::size_t offset, std::size_t bytes, std::byte* to) const override {
    std::memcpy(to, bytes_.data() + offset, bytes);
  }
  double radius_at(std::size_t offset) const override { return radii_[offset / size_]; }
  bool is_uncertain() const override { return true; }

 private:
  std::size_t size_;
  std::vector<std::byte> bytes_;
  std::vector<double> radii_;
};

nlohmann::json describe(const Node& node, const ResolvedCall& resolved) {
  nlohmann::json json{{"op", node.op}, {"attrs", nlohmann::json::object()}};
  for (const auto& attribute : resolved.call.attributes) {
    std::visit([&](const auto& value) { json["attrs"][attribute.first] = value; }, attribute.second);
  }
  // An implementation may not know a feature that the node does not use.
  for (const AttributeParameter& attribute : resolved.op->signature().attributes) {
    if (!attribute.feature.empty() && resolved.call.attributes.at(attribute.name) == attribute.value)
      json["attrs"].erase(attribute.name);
  }
  for (const NodeInput& input : node.inputs) {
    nlohmann::json& operand = json["inputs"][input.parameter] = {{"tensor", input.tensor}};
    if (input.columns) operand["columns"] = {input.columns->first, input.columns->count};
    if (input.first) operand["offset"] = *input.first;
    if (input.shape || input.first) operand["shape"] = resolved.call.input(input.parameter).shape;
  }
  for (const NodeOutput& output : node.outputs) json["outputs"][output.parameter] = output.tensor;
  return json;
}

void evaluate(const ResolvedCall& resolved, Grade grade, Tensors& scope, ProgramBounds& result) {
  const bool bounded = std::ranges::all_of(resolved.call.inputs, [&](const auto& input) {
    const auto& source = input.second.source;
    return source != nullptr && (resolved.op->takes_uncertain_inputs() || !source->is_uncertain());
  });
  Evaluation evaluation(Arithmetic(grade, resolved.op->storage_type(resolved.call)));
  if (bounded) resolved.op->evaluate(resolved.call, evaluation);
  for (const auto& [parameter, spec] : resolved.call.outputs) {
    const std::string& name = resolved.destinations.at(parameter);
    const auto found = std::ranges::find(evaluation.expectations(), parameter, &Expectation::output);
    result.call.outputs.emplace(name, spec);
    scope.emplace(name, Tensor{spec, nullptr});
    if (found == evaluation.expectations().end()) continue;
    scope.at(name).source = std::make_shared<UncertainBytes>(*found, spec.dtype);
    result.expectations.emplace(name, *found).first->second.zero_sign = ZeroSign::free;
  }
}

}  // namespace

ProgramBounds bound_program(const Program& nodes, const Tensors& inputs, Grade grade) {
  ProgramBounds result;
  Tensors scope = inputs;
  std::map<std::string, std::string> latest;
  nlohmann::json described = nlohmann::json::array();
  for (Node node : nodes) {
    for (NodeInput& input : node.inputs) {
      if (latest.contains(input.tensor)) {
        input.tensor = latest.at(input.tensor);
        result.call.outputs.erase(input.tensor);
        result.expectations.erase(input.tensor);
      } else {
        result.call.inputs.emplace(input.tensor, inputs.at(input.tensor));
      }
    }
    for (NodeOutput& output : node.outputs) {
      std::string& name = latest[output.tensor] = output.tensor;
      while (scope.contains(name)) name += '\'';
      output.tensor = name;
      output.alias.clear();
    }
    const ResolvedCall resolved = resolve_node(node, scope);
    if (resolved.destinations.size() != node.outputs.size()) {
      return {.call = {}, .expectations = {}, .obstacle = "a node updates a tensor in place"};
    }
    if (std::ranges::any_of(resolved.call.outputs,
                            [](const auto& output) { return output.second.size() > most_elements; })) {
      return {.call = {}, .expectations = {}, .obstacle = "a tensor has more than 2^24 elements"};
    }
    described.push_back(describe(node, resolved));
    evaluate(resolved, grade, scope, result);
  }
  result.call.attributes["nodes"] = described.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  return result;
}

}  // namespace conformance
