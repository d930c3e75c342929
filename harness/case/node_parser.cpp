#include "harness/case/node_parser.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "harness/inputs/tensor_definition.hpp"
#include "harness/support/names.hpp"
#include "reference/numbers/number_format.hpp"

namespace conformance {
namespace {

template <class Parameter>
const Parameter& parameter_named(const std::vector<Parameter>& parameters, const std::string& name,
                                 const Json& place, const char* kind, const std::string& op) {
  std::vector<std::string> names;
  for (const Parameter& parameter : parameters) {
    if (parameter.name == name) return parameter;
    names.push_back(parameter.name);
  }
  place.fail(unknown_name(fmt::format("{} of {}", kind, op), name, names));
}

Attributes parse_attributes(const Json* attributes, const Signature& signature) {
  Attributes parsed;
  if (attributes == nullptr) return parsed;
  for (const auto& [name, value] : attributes->as_object("attrs")) {
    const Attribute& model =
        parameter_named(signature.attributes, name, value, "attribute", signature.id).value;
    if (value.is(Json::Kind::null)) continue;
    if (std::holds_alternative<std::string>(model)) {
      if (value.as_string(name).find('\0') != std::string::npos) value.fail(name + " holds a NUL");
      parsed[name] = value.as_string(name);
    } else if (std::holds_alternative<double>(model)) {
      parsed[name] = FloatFormat(DType::float32).round(value.as_real(name));
    } else {
      parsed[name] =
          value.is(Json::Kind::boolean) ? std::int64_t{value.as_bool(name) ? 1 : 0} : value.as_integer(name);
    }
  }
  return parsed;
}

/// Brings a list of names, or an object from parameter to tensor name or details, to the last form.
Json::Members operands_of(const Json& operands, const char* what) {
  if (!operands.is(Json::Kind::array)) operands.as_object(what);
  Json::Members result;
  for (const auto& [key, value] : operands.members()) {
    if (value.is(Json::Kind::null)) continue;
    const std::string& parameter = operands.is(Json::Kind::array) ? value.as_string("a tensor's name") : key;
    if (std::ranges::count(result, parameter, &Json::Member::key) > 0) {
      value.fail(parameter + " is listed twice");
    }
    const bool bare = value.is(Json::Kind::string);
    result.push_back(
        {parameter, bare ? Json::container(Json::Kind::object, {{"tensor", value}}, value.line()) : value});
    if (result.size() > 64) value.fail(fmt::format("{} has too many entries", what));
  }
  return result;
}

std::string tensor_name(const std::string& parameter, const Json& operand) {
  const Json* name = operand.find("tensor");
  return name != nullptr ? name->as_string("tensor") : parameter;
}

std::optional<Shape> stated_shape(const Json& operand) {
  const Json* shape = operand.find("shape");
  return shape != nullptr ? std::optional(parse_shape(*shape)) : std::nullopt;
}

std::int64_t position_of(const Json& value, const char* what) {
  const std::int64_t position = value.as_integer(what);
  if (position < 0) value.fail(fmt::format("{} cannot be {}", what, position));
  return position;
}

NodeInput parse_input(const std::string& parameter, const Json& operand) {
  operand.allow_keys("a node's input", {"tensor", "shape", "offset", "columns", "strides"});
  NodeInput input{parameter, tensor_name(parameter, operand), stated_shape(operand)};
  input.strides = stated_strides(operand);
  if (const Json* offset = operand.find("offset")) input.first = position_of(*offset, "offset");
  if (const Json* columns = operand.find("columns")) {
    const Json::Members& range = columns->as_array("columns");
    if (range.size() != 2) columns->fail("columns takes [first, count]");
    input.columns = {position_of(range[0].value, "a column"), position_of(range[1].value, "a count")};
  }
  return input;
}

NodeOutput parse_output(const std::string& parameter, const Json& operand, const Node& node) {
  operand.allow_keys("an output", {"tensor", "dtype", "shape", "alias", "offset", "strides"});
  NodeOutput output{parameter, tensor_name(parameter, operand), std::nullopt, stated_shape(operand)};
  output.strides = stated_strides(operand);
  if (const Json* dtype = operand.find("dtype")) output.dtype = parse_dtype(*dtype);
  if (const Json* offset = operand.find("offset")) {
    output.alias_offset = offset->as_integer("offset");
    if (output.alias_offset < -64 || output.alias_offset > 64) {
      offset->fail("offset must be within -64 to 64 elements");
    }
    operand.at("alias");
  }
  if (const Json* alias = operand.find("alias")) {
    output.alias = alias->as_string("alias");
    std::vector<std::string> inputs;
    inputs.reserve(node.inputs.size());
    for (const NodeInput& input : node.inputs) inputs.push_back(input.parameter);
    if (std::ranges::count(inputs, output.alias) == 0) {
      alias->fail(unknown_name("input", output.alias, inputs));
    }
  }
  return output;
}

bool is_mapped(const Json& tensor) {
  return tensor.find("memory") != nullptr && tensor.at("memory").as_string("memory") == "mapped";
}

bool is_pointed_at(const Json& json, const std::string& name) {
  return std::ranges::any_of(json.members(), [&](const Json::Member& member) {
    return member.key == "address_of" ? member.value.as_string("address_of") == name
                                      : is_pointed_at(member.value, name);
  });
}

void add_outputs(Node& node, const Json* outputs, const Signature& signature) {
  if (outputs == nullptr) {
    for (const OutputParameter& parameter : signature.outputs) {
      if (!parameter.optional) node.outputs.push_back({parameter.name, parameter.name});
    }
    return;
  }
  for (const auto& [parameter, operand] : operands_of(*outputs, "outputs")) {
    parameter_named(signature.outputs, parameter, operand, "output", signature.id);
    NodeOutput output = parse_output(parameter, operand, node);
    if (std::ranges::count(node.outputs, output.tensor, &NodeOutput::tensor) > 0) {
      operand.fail(output.tensor + " is written twice");
    }
    node.outputs.push_back(std::move(output));
  }
}

}  // namespace

const Operator& operator_named(const Json& id) {
  const Operator* op = find_operator(id.as_string("op"));
  if (op == nullptr) id.fail(unknown_name("operator", id.as_string("op"), operator_ids()));
  return *op;
}

Json attributes_json(const Attributes& attributes) {
  Json::Members members;
  for (const auto& [name, value] : attributes) {
    if (const auto* integer = std::get_if<std::int64_t>(&value)) {
      members.push_back({name, Json::integer(*integer, 0)});
    }
    if (const auto* real = std::get_if<double>(&value)) members.push_back({name, Json::real(*real, 0)});
    if (const auto* text = std::get_if<std::string>(&value)) {
      members.push_back({name, Json::string(*text, 0)});
    }
  }
  return Json::container(Json::Kind::object, std::move(members), 0);
}

Node parse_node(const Json& json, std::size_t position) {
  json.allow_keys("a node", {"name", "op", "attrs", "inputs", "outputs"});
  const Signature& signature = operator_named(json.at("op")).signature();
  const Json* name = json.find("name");
  Node node{signature.id,
            {},
            {},
            parse_attributes(json.find("attrs"), signature),
            name != nullptr ? name->as_string("name") : fmt::format("{}:{}", position, signature.id)};
  for (const auto& [parameter, operand] : operands_of(json.at("inputs"), "inputs")) {
    parameter_named(signature.inputs, parameter, operand, "input", signature.id);
    node.inputs.push_back(parse_input(parameter, operand));
  }
  add_outputs(node, json.find("outputs"), signature);
  return node;
}

Node parse_shorthand_node(const Json& body) {
  const Signature& signature = operator_named(body.at("op")).signature();
  Node node{signature.id, {}, {}, parse_attributes(body.find("attrs"), signature)};
  for (const auto& [name, tensor] : body.at("inputs").as_object("inputs")) {
    // A tensor that is there to be pointed at is no parameter. A mapped one may be spare, beside a null
    // address.
    const bool is_parameter = std::ranges::count(signature.inputs, name, &InputParameter::name) > 0;
    if (!is_parameter && (is_mapped(tensor) || is_pointed_at(body.at("inputs"), name))) continue;
    parameter_named(signature.inputs, name, tensor, "input", signature.id);
    if (!tensor.is(Json::Kind::null)) node.inputs.push_back({name, name});
  }
  add_outputs(node, body.find("outputs"), signature);
  return node;
}

}  // namespace conformance
