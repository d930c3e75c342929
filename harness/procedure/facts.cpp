#include "harness/procedure/facts.hpp"

#include <fmt/format.h>

namespace conformance {
namespace {

NamedSizes extents_of(const ResolvedCall& resolved) {
  NamedSizes sizes;
  for (const InputParameter& parameter : resolved.op->signature().inputs) {
    if (!resolved.call.has(parameter.name)) continue;
    const Tensor& tensor = resolved.call.input(parameter.name);
    sizes["the size of " + parameter.name] = tensor.size();
    sizes["the rank of " + parameter.name] = tensor.rank();
    if (tensor.rank() > 0) sizes["the last axis of " + parameter.name] = tensor.shape.back();
  }
  return sizes;
}

}  // namespace

CallFacts facts_of(const ResolvedCall& resolved) {
  const Call& call = resolved.call;
  const Signature& signature = resolved.op->signature();
  CallFacts facts{.op = signature.id};
  for (const auto& [name, tensor] : call.inputs) facts.elements += tensor.size();
  const std::optional<DType> type = resolved.op->type_parameter(call);
  if (type) facts.options["T"] = name_of(*type);
  if (resolved.rejection) {
    facts.options["the call"] = "invalid";
    return facts;
  }
  facts.sizes = resolved.op->sizes(call);
  if (facts.sizes.empty()) facts.sizes = extents_of(resolved);
  for (const auto& [name, value] : call.attributes) {
    if (const auto* integer = std::get_if<std::int64_t>(&value)) facts.sizes[name] = *integer;
    if (const auto* real = std::get_if<double>(&value)) facts.options[name] = fmt::format("{:g}", *real);
    if (const auto* text = std::get_if<std::string>(&value)) facts.options[name] = *text;
  }
  for (const InputParameter& input : signature.inputs) {
    if (input.optional && !facts.options.contains(input.name))
      facts.options[input.name] = call.has(input.name) ? "given" : "absent";
    if (call.has(input.name) && input.may_be_float32 && call.input(input.name).dtype != type)
      facts.options["the type of " + input.name] = "float32";
  }
  for (const OutputParameter& output : signature.outputs) {
    if (output.optional) facts.options[output.name] = call.wants(output.name) ? "given" : "absent";
    if (resolved.aliases.contains(output.name)) facts.options[output.name] = "in place";
  }
  if (!resolved.strides.empty()) facts.options["strides"] = "given";
  return facts;
}

CallFacts facts_of(const Case& item, std::uint64_t seed) {
  Tensors scope;
  item.begin_step(0, item.generate_inputs(seed), seed, scope);
  if (item.nodes.front().op == item.op) return facts_of(resolve_node(item.nodes.front(), scope));
  return {.op = item.op, .options = {{"T", std::string(name_of(item.dtype))}}};
}

}  // namespace conformance
