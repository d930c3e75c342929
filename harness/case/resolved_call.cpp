#include "harness/case/resolved_call.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "harness/case/strides.hpp"
#include "harness/inputs/tensor_definition.hpp"
#include "harness/support/names.hpp"

namespace conformance {
namespace {

TensorSpec plausible_spec(const ResolvedCall& resolved, const NodeOutput& output) {
  TensorSpec spec{resolved.op->storage_type(resolved.call), {1}};
  try {
    spec = resolved.op->output_spec(resolved.call, output.parameter);
  } catch (const Rejection&) {
    // An input that fixes the shape is missing, so borrow the shape of one that is there.
    if (!resolved.call.inputs.empty()) spec.shape = resolved.call.inputs.begin()->second.shape;
  }
  return {output.dtype.value_or(spec.dtype), output.shape.value_or(spec.shape)};
}

void check_aliases(const ResolvedCall& resolved) {
  for (const OutputParameter& parameter : resolved.op->signature().outputs) {
    const auto alias = resolved.aliases.find(parameter.name);
    if (alias == resolved.aliases.end()) continue;
    const auto& [input, offset] = alias->second;
    if (offset != 0 || !resolved.op->allows_in_place(resolved.call) ||
        std::ranges::count(parameter.in_place_over, input) == 0 ||
        resolved.call.input(input).spec() != resolved.call.outputs.at(parameter.name)) {
      throw Rejection(
          fmt::format("{} overlaps {} in a way that the contract does not allow", parameter.name, input));
    }
  }
}

Tensor view_of(const NodeInput& input, Tensor tensor) {
  const auto fail = [&](const std::string& wish) {
    throw InvalidCase(fmt::format("{} has the shape {} and {}", input.tensor, to_text(tensor.shape), wish));
  };
  if (input.columns) {
    const auto [first, count] = *input.columns;
    if (tensor.rank() == 0 || first > tensor.shape.back() - count) {
      fail(fmt::format("has no {} columns from column {} on", count, first));
    }
    if (!tensor.addresses.empty()) fail("holds addresses, so its columns cannot be copied");
    tensor = tensor.columns(first, count);
  }
  const Shape shape = input.shape.value_or(tensor.shape);
  if (input.first ? *input.first > tensor.size() - element_count(shape)
                  : element_count(shape) != tensor.size()) {
    fail("cannot be seen as " + to_text(shape) +
         (input.first ? fmt::format(" from element {} on", *input.first) : ""));
  }
  return tensor.view(shape, input.first.value_or(0));
}

void add_strides(ResolvedCall& resolved, const std::string& parameter, const Shape& strides) {
  if (strides.empty()) return;
  const Call& call = resolved.call;
  const Shape& shape = resolved.result_spec(parameter).shape;
  const auto refuse_if = [&](bool condition, const char* cause) {
    if (condition)
      throw InvalidCase(fmt::format("{} of shape {} cannot have the strides {}: {}", parameter,
                                    to_text(shape), to_text(strides), cause));
  };
  refuse_if(strides.size() != shape.size(), "each axis needs one");
  refuse_if(footprint(shape, strides) > max_tensor_elements, "they span more than 2^40 elements");
  refuse_if(!keeps_elements_apart(shape, strides), "its axes overlap");
  refuse_if(call.has(parameter) &&
                (call.input(parameter).memory != Memory::device || !call.input(parameter).addresses.empty()),
            "only plain device memory takes them");
  if (const auto alias = resolved.aliases.find(parameter); alias != resolved.aliases.end()) {
    const auto& [input, offset] = alias->second;
    refuse_if(offset != 0 || call.input(input).spec() != call.outputs.at(parameter) ||
                  !resolved.strides.contains(input) || resolved.strides.at(input) != strides,
              "it must lie exactly as the input whose buffer it shares");
  }
  resolved.strides[parameter] = strides;
}

void add_reachable(ResolvedCall& resolved, const Node& node, const Address& address, const Tensors& scope) {
  const std::string& name = address.tensor;
  if (!scope.contains(name)) throw InvalidCase(unknown_name("tensor in address_of", name, keys_of(scope)));
  const Tensor& target = scope.at(name);
  const Signature& signature = resolved.op->signature();
  if (name == "workspace" || std::ranges::count(signature.inputs, name, &InputParameter::name) > 0 ||
      std::ranges::count(signature.outputs, name, &OutputParameter::name) > 0 ||
      std::ranges::count(node.inputs, name, &NodeInput::tensor) > 0 ||
      std::ranges::count(node.outputs, name, &NodeOutput::tensor) > 0) {
    throw InvalidCase(fmt::format(
        "{} is pointed at, so it cannot also be, or be named like, a parameter of {}", name, node.op));
  }
  if (target.dtype != DType::int64 || !target.addresses.empty() ||
      (target.memory != Memory::mapped && target.memory != Memory::device)) {
    throw InvalidCase(fmt::format(
        "{} is pointed at, so it must be int64, in mapped or device memory, and hold no addresses", name));
  }
  if (address.offset < 0 || std::cmp_greater(address.offset, target.bytes())) {
    throw InvalidCase(
        fmt::format("the offset {} is outside the {} bytes of {}", address.offset, target.bytes(), name));
  }
  resolved.call.reachable.emplace(name, target);
  resolved.destinations.emplace(name, name);
}

}  // namespace

bool ResolvedCall::updates(const std::string& input) const {
  const std::vector<InputParameter>& parameters = op->signature().inputs;
  const auto found = std::ranges::find(parameters, input, &InputParameter::name);
  return found == parameters.end() ? call.reachable.contains(input)
                                   : !found->updated_without.empty() && !call.wants(found->updated_without);
}

const TensorSpec& ResolvedCall::result_spec(const std::string& result) const {
  return call.wants(result) ? call.outputs.at(result)
         : call.has(result) ? call.input(result)
                            : call.reachable.at(result);
}

ResolvedCall resolve_node(const Node& node, const Tensors& scope) {
  ResolvedCall resolved{find_operator(node.op), {node.attributes, {}, {}}};
  Call& call = resolved.call;
  for (const AttributeParameter& parameter : resolved.op->signature().attributes) {
    if (!parameter.required) call.attributes.emplace(parameter.name, parameter.value);
  }
  for (const NodeInput& input : node.inputs) {
    const Tensor& tensor =
        call.inputs.emplace(input.parameter, view_of(input, scope.at(input.tensor))).first->second;
    for (const Address& address : tensor.addresses) add_reachable(resolved, node, address, scope);
  }
  for (const NodeOutput& output : node.outputs) {
    call.outputs.emplace(output.parameter, plausible_spec(resolved, output));
    resolved.destinations.emplace(output.parameter, output.tensor);
    if (!output.alias.empty()) {
      resolved.aliases.emplace(output.parameter, Alias{output.alias, output.alias_offset});
      call.shared.insert(output.parameter);
    }
  }
  for (const NodeInput& input : node.inputs) add_strides(resolved, input.parameter, input.strides);
  for (const NodeOutput& output : node.outputs) {
    const bool inherits = output.strides.empty() && resolved.strides.contains(output.alias);
    add_strides(resolved, output.parameter, inherits ? resolved.strides.at(output.alias) : output.strides);
  }
  for (const NodeInput& input : node.inputs) {
    if (!resolved.updates(input.parameter)) continue;
    if (input.columns || element_count(call.input(input.parameter).shape) != scope.at(input.tensor).size()) {
      throw InvalidCase(
          fmt::format("{} is updated in place, so it cannot be a part of {}", input.parameter, input.tensor));
    }
    resolved.destinations.emplace(input.parameter, input.tensor);
  }
  try {
    resolved.op->validate(call);
    check_aliases(resolved);
  } catch (const Rejection& rejection) {
    resolved.rejection = rejection.what();
  }
  return resolved;
}

void check_expectation(const ResolvedCall& resolved, bool expects_refusal) {
  const std::string& op = resolved.op->signature().id;
  if (resolved.rejection && !expects_refusal) {
    throw InvalidCase(
        fmt::format("{} refuses this call: {}. To test that refusal, add \"expect\": \"reject\"", op,
                    *resolved.rejection));
  }
  if (expects_refusal && !resolved.rejection &&
      !resolved.op->features_used(resolved.call).contains(mixed_precision)) {
    throw InvalidCase(fmt::format("the case expects a refusal, but {} accepts this call", op));
  }
}

void check_addresses(const ResolvedCall& resolved) {
  const std::vector<AddressUse> uses = resolved.op->address_uses(resolved.call);
  for (const auto& input : resolved.call.inputs) {
    for (const Address& address : input.second.addresses) {
      const auto is_this = [&](const AddressUse& use) {
        return use.element.input == input.first && use.element.index == address.index;
      };
      if (std::ranges::none_of(uses, is_this)) {
        throw InvalidCase(fmt::format("element {} of {} is not an address", address.index, input.first));
      }
    }
  }
  for (const AddressUse& use : uses) {
    const Address* address = resolved.call.input(use.element.input).address_at(use.element.index);
    if (address == nullptr && use.looks_valid) {
      throw InvalidCase(fmt::format(
          "element {} of {} looks like a valid address but is not one of the case's own; use address_of",
          use.element.index, use.element.input));
    }
    if (address == nullptr || use.bytes == 0) continue;
    const auto room =
        static_cast<std::int64_t>(resolved.call.reachable.at(address->tensor).bytes()) - address->offset;
    if (use.first_byte > room - use.bytes) {
      throw InvalidCase(fmt::format(
          "the call would use {} bytes at byte {} from its address in {}, which has only {} from there",
          use.bytes, use.first_byte, address->tensor, room));
    }
  }
}

void publish(const ResolvedCall& resolved, const Tensors& results, Tensors& scope) {
  for (const auto& [result, name] : resolved.destinations) {
    Tensor tensor = results.at(result);
    // Updating a tensor through a view, or in a copy, changes neither its shape nor where it lives.
    if (!resolved.call.wants(result)) {
      tensor.shape = scope.at(name).shape;
      tensor.memory = scope.at(name).memory;
    }
    scope.insert_or_assign(name, std::move(tensor));
  }
}

}  // namespace conformance
