#include "reference/model/operator.hpp"

#include <algorithm>

namespace conformance {
namespace {

std::map<std::string, std::unique_ptr<const Operator>>& registry() {
  static std::map<std::string, std::unique_ptr<const Operator>> operators;
  return operators;
}

/// Set by each hook's default, which an override would have replaced.
thread_local bool reached_default = false;

template <class Result>
Result by_default() {
  reached_default = true;
  return {};
}

std::string describe(const TensorSpec& spec) {
  return std::string(name_of(spec.dtype)) + to_text(spec.shape);
}

}  // namespace

Features Signature::features() const {
  Features all;
  for (const InputParameter& input : inputs) {
    all.insert(input.feature);
    if (input.may_be_float32) all.insert(mixed_precision);
  }
  for (const AttributeParameter& attribute : attributes) all.insert(attribute.feature);
  all.erase("");
  return all;
}

Features Operator::features_used(const Call& call) const {
  Features used;
  const DType type = storage_type(call);
  for (const InputParameter& input : signature_.inputs) {
    if (!call.has(input.name)) continue;
    used.insert(input.feature);
    if (input.may_be_float32 && call.input(input.name).dtype != type) used.insert(mixed_precision);
  }
  // A state's type may be chosen by the output alone.
  for (const OutputParameter& output : signature_.outputs) {
    const auto is_free = [&](const InputParameter& input) {
      return input.may_be_float32 && std::ranges::count(output.in_place_over, input.name) > 0;
    };
    if (call.wants(output.name) && call.outputs.at(output.name).dtype != type &&
        std::ranges::any_of(signature_.inputs, is_free))
      used.insert(mixed_precision);
  }
  for (const AttributeParameter& attribute : signature_.attributes) {
    const auto given = call.attributes.find(attribute.name);
    if (given != call.attributes.end() && given->second != attribute.value) used.insert(attribute.feature);
  }
  used.erase("");
  return used;
}

std::optional<DType> Operator::type_parameter(const Call& call) const {
  std::optional<DType> narrowest;
  for (const InputParameter& parameter : signature_.inputs) {
    if (parameter.dtype || parameter.may_be_float32 || !call.has(parameter.name)) continue;
    const DType given = call.input(parameter.name).dtype;
    if (!parameter.any_type) return given;
    if (is_kernel_float(given)) narrowest = std::max(narrowest.value_or(given), given);
  }
  return narrowest;
}

void Operator::validate(const Call& call) const {
  const DType type = storage_type(call);
  reject_if(!is_kernel_float(type), "T must be float32, float16 or bfloat16");
  for (const InputParameter& parameter : signature_.inputs) {
    if (parameter.optional && !call.has(parameter.name)) continue;
    const DType wanted = parameter.dtype.value_or(type);
    const DType given = call.input(parameter.name).dtype;
    const bool has_choice = parameter.may_be_float32 && wanted != DType::float32;
    if (given != wanted && !parameter.any_type && !(has_choice && given == DType::float32)) {
      throw Rejection(parameter.name + " must be " + std::string(name_of(wanted)) +
                      (has_choice ? " or float32" : ""));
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

Draft Operator::draw(Dice& dice) const {
  Draft draft;
  for (int attempt = 0; attempt < 200; ++attempt) {
    const DType type = dice.float_type();
    const Shape full = dice.shape(20000, dice.one_in(10) ? Shape{} : Shape{dice.count(3000)});
    draft = {};
    Call call;
    for (const AttributeParameter& parameter : signature_.attributes) {
      Attribute value = parameter.value;
      if (parameter.required || dice.one_in(3)) {
        if (std::holds_alternative<std::int64_t>(value)) value = dice.between(0, 4);
        if (std::holds_alternative<double>(value)) value = dice.pick({0.0, 0.5, 1.0, 3.0});
      }
      call.attributes[parameter.name] = draft.attributes[parameter.name] = value;
    }
    for (const InputParameter& parameter : signature_.inputs) {
      if (parameter.optional && dice.one_in(2)) continue;
      Shape shape = full;
      const std::int64_t kind = full.empty() ? 0 : dice.between(0, 5);
      if (kind == 3) shape.erase(shape.begin(), shape.begin() + dice.between(1, std::ssize(shape)));
      if (kind == 4) shape.pop_back();
      if (kind == 5) shape[static_cast<std::size_t>(dice.between(0, std::ssize(shape) - 1))] = 1;
      const TensorSpec spec{parameter.dtype.value_or(type), shape};
      draft.inputs[parameter.name] = {spec};
      call.inputs.emplace(parameter.name, Tensor{spec, nullptr});
    }
    try {
      check_rules(call);
      break;
    } catch (const Rejection&) {
      continue;
    }
  }
  return draft;
}

std::vector<Chain> Operator::chains(const Call& /*call*/) const { return by_default<std::vector<Chain>>(); }
bool Operator::rounds_once() const { return by_default<bool>(); }
std::string Operator::field_name(const Call& /*call*/, const std::string& /*result*/,
                                 std::int64_t /*index*/) const {
  return by_default<std::string>();
}
std::vector<Field> Operator::fields(const Call& /*call*/, const std::string& /*output*/) const {
  return by_default<std::vector<Field>>();
}
std::vector<AddressUse> Operator::address_uses(const Call& /*call*/) const {
  return by_default<std::vector<AddressUse>>();
}

NamedSizes Operator::sizes(const Call& /*call*/) const { return by_default<NamedSizes>(); }

std::optional<Pool> Operator::pool(const Call& /*call*/) const { return by_default<std::optional<Pool>>(); }

void Operator::draw_feature(const std::string& feature, Draft& draft, Dice& dice) const {
  reached_default = true;
  for (const InputParameter& input : signature_.inputs) {
    if (feature == mixed_precision && input.may_be_float32 && draft.inputs.contains(input.name) &&
        !dice.one_in(4))
      draft.inputs.at(input.name).dtype = DType::float32;
  }
}

std::vector<std::string> Operator::overridden_builtin_hooks() const {
  std::vector<std::string> names;
  const auto probe = [&](const char* name, const auto& hook) {
    reached_default = false;
    try {
      hook();
    } catch (const std::exception&) {
      reached_default = false;  // Only an override can object to the empty call.
    }
    if (!reached_default) names.emplace_back(name);
  };
  probe("chains", [&] { return chains({}); });
  probe("rounds_once", [&] { return rounds_once(); });
  probe("field_name", [&] { return field_name({}, {}, 0); });
  probe("fields", [&] { return fields({}, {}); });
  probe("address_uses", [&] { return address_uses({}); });
  probe("sizes", [&] { return sizes({}); });
  probe("pool", [&] { return pool({}); });
  probe("draw_feature", [&] {
    Draft draft;
    Dice dice(0);
    draw_feature({}, draft, dice);
  });
  return names;
}

bool register_operator(std::unique_ptr<const Operator> op) {
  const std::string id = op->signature().id;
  std::unique_ptr<const Operator>& entry = registry()[id];
  if (entry && !entry->signature().is_replaceable) throw std::logic_error("two operators are named " + id);
  entry = std::move(op);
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
