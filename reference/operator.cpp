#include "reference/operator.hpp"

namespace conformance {
namespace {

std::map<std::string, std::unique_ptr<const Operator>>& registry() {
  static std::map<std::string, std::unique_ptr<const Operator>> operators;
  return operators;
}

std::string describe(const TensorSpec& spec) {
  return std::string(name_of(spec.dtype)) + to_text(spec.shape);
}

}  // namespace

std::optional<DType> Operator::type_parameter(const Call& call) const {
  for (const InputParameter& parameter : signature_.inputs) {
    if (!parameter.dtype && call.has(parameter.name)) return call.input(parameter.name).dtype;
  }
  return std::nullopt;
}

void Operator::validate(const Call& call) const {
  const DType type = type_parameter(call).value_or(DType::float32);
  reject_if(!is_kernel_float(type), "T must be float32, float16 or bfloat16");
  for (const InputParameter& parameter : signature_.inputs) {
    if (parameter.optional && !call.has(parameter.name)) continue;
    const DType wanted = parameter.dtype.value_or(type);
    if (call.input(parameter.name).dtype != wanted) {
      throw Rejection(parameter.name + " must be " + std::string(name_of(wanted)));
    }
  }
  for (const AttributeParameter& parameter : signature_.attributes) {
    if (!call.attributes.contains(parameter.name)) throw Rejection(parameter.name + " is missing");
  }
  check_rules(call);
  for (const OutputParameter& parameter : signature_.outputs) {
    if (!call.wants(parameter.name)) {
      if (!parameter.optional) throw Rejection("the output " + parameter.name + " is missing");
    } else if (const TensorSpec spec = output_spec(call, parameter.name);
               call.outputs.at(parameter.name) != spec) {
      throw Rejection(parameter.name + " must be " + describe(spec) + ", not " +
                      describe(call.outputs.at(parameter.name)));
    }
  }
}

bool register_operator(std::unique_ptr<const Operator> op) {
  const std::string id = op->signature().id;
  if (!registry().emplace(id, std::move(op)).second) throw std::logic_error("two operators are named " + id);
  return true;
}

const Operator* find_operator(const std::string& id) {
  const auto found = registry().find(id);
  return found == registry().end() ? nullptr : found->second.get();
}

std::vector<std::string> operator_ids() {
  std::vector<std::string> ids;
  for (const auto& [id, op] : registry()) ids.push_back(id);
  return ids;
}

}  // namespace conformance
