// The library's side of reference.h. Only an outside operator's library links this file.
#include <conformance/reference.h>

#include <bit>
#include <span>

#include "reference/model/evaluation.hpp"
#include "reference/model/operator.hpp"

namespace conformance {
namespace {

class HarnessBytes final : public ByteSource {
 public:
  HarnessBytes(const ConformanceQuestion& question, const void* handle)
      : read_(question.read), handle_(handle) {}
  void read(std::size_t offset, std::size_t bytes, std::byte* to) const override {
    read_(handle_, offset, bytes, to);
  }

 private:
  decltype(ConformanceQuestion::read) read_;
  const void* handle_;
};

TensorSpec spec_of(const DLTensor& tensor) {
  return {from_dlpack(tensor.dtype).value(), {tensor.shape, tensor.shape + tensor.ndim}};
}

Call call_of(const ConformanceQuestion& question) {
  const ConformanceCall& given = *question.call;
  Call call;
  for (const ConformanceAttribute& attribute : std::span(given.attributes, given.attribute_count)) {
    call.attributes[attribute.name] =
        attribute.kind == CONFORMANCE_ATTRIBUTE_INT     ? Attribute(attribute.int_value)
        : attribute.kind == CONFORMANCE_ATTRIBUTE_FLOAT ? Attribute(attribute.float_value)
                                                        : Attribute(attribute.string_value);
  }
  for (const auto& [name, tensor] : std::span(given.inputs, given.input_count)) {
    call.inputs.emplace(name, Tensor{spec_of(tensor), tensor.data != nullptr ? std::make_shared<HarnessBytes>(
                                                                                   question, tensor.data)
                                                                             : nullptr});
  }
  for (const auto& [name, tensor] : std::span(given.outputs, given.output_count)) {
    call.outputs.emplace(name, spec_of(tensor));
  }
  return call;
}

class Answerer {
 public:
  explicit Answerer(const ConformanceQuestion& question) : question_(question) {}

  void emit(const char* kind, const std::string& name, const std::vector<std::int64_t>& integers = {},
            const std::string& text = {}, std::span<const double> reals = {}) const {
    const ConformanceRecord record{kind,         name.c_str(), text.c_str(), integers.data(), integers.size(),
                                   reals.data(), reals.size()};
    question_.emit(question_.context, &record);
  }

  bool answer(std::string_view what) const {
    if (what == "describe") {
      emit("grades", "", {std::ssize(grade_names)});
      for (const std::string& id : operator_ids()) describe(*find_operator(id));
      return true;
    }
    const Operator& op = *find_operator(question_.call->op);
    const Call call = call_of(question_);
    if (what == "check") {
      op.validate(call);
    } else if (what == "output_spec") {
      const TensorSpec spec = op.output_spec(call, question_.output);
      emit("spec", "", spec.shape, std::string(name_of(spec.dtype)));
    } else if (what == "evaluate" || what == "estimate") {
      const Arithmetic rules(static_cast<Grade>(question_.number), op.storage_type(call));
      evaluate(op, call, what == "estimate" ? rules.typical() : rules);
    } else if (what == "draw") {
      draw(op);
    } else if (what == "rows") {
      const RowSplit split = op.rows(call);
      emit("rows", "", {split.rows});
      for (const auto& [name, axis] : split.axes) {
        emit("before", name, axis.before);
        emit("after", name, axis.after);
      }
    } else if (what == "may_be_refused") {
      emit("answer", "", {op.may_be_refused(call) ? 1 : 0});
    } else if (what == "allows_in_place") {
      emit("answer", "", {op.allows_in_place(call) ? 1 : 0});
    } else if (what == "unspecified") {
      for (const ElementRange& range : op.unspecified(call, question_.output)) {
        emit("range", "", {range.first, range.count});
      }
    } else if (what == "sources") {
      for (const InputElement& source : op.sources(call, question_.output, question_.number)) {
        emit("source", source.input, {source.index});
      }
    } else {
      return false;
    }
    return true;
  }

 private:
  void describe(const Operator& op) const {
    const Signature& signature = op.signature();
    if (const std::vector<std::string> hooks = op.overridden_builtin_hooks(); !hooks.empty()) {
      throw std::logic_error(signature.id + " overrides " + hooks.front() +
                             ", which is for built-in operators only");
    }
    emit("operator", signature.id);
    for (const InputParameter& input : signature.inputs) {
      emit("input", input.name,
           {input.optional ? 1 : 0, input.on_host ? 1 : 0, input.may_be_float32 ? 1 : 0,
            input.any_type ? 1 : 0},
           std::string(input.dtype ? name_of(*input.dtype) : ""));
      emit("updated_without", input.updated_without);
      emit("input_feature", input.feature);
    }
    for (const OutputParameter& output : signature.outputs) {
      if (output.keeps_input_when_shared) {
        throw std::logic_error("keeps_input_when_shared is for built-in operators only");
      }
      emit("output", output.name, {output.optional ? 1 : 0, output.in_place_required ? 1 : 0});
      for (const std::string& input : output.in_place_over) emit("in_place_over", input);
    }
    for (const AttributeParameter& attribute : signature.attributes) {
      emit_attribute(attribute.name, attribute.value, attribute.required);
      emit("attribute_feature", attribute.feature);
    }
  }

  void emit_attribute(const std::string& name, const Attribute& value, bool required) const {
    const std::int64_t flag = required ? 1 : 0;
    if (const auto* integer = std::get_if<std::int64_t>(&value)) {
      emit("int_attribute", name, {flag, *integer});
    }
    if (const auto* real = std::get_if<double>(&value)) emit("float_attribute", name, {flag}, "", {real, 1});
    if (const auto* text = std::get_if<std::string>(&value)) emit("string_attribute", name, {flag}, *text);
  }

  void draw(const Operator& op) const {
    Dice dice(static_cast<std::uint64_t>(question_.number));
    const Draft draft = op.draw(dice);
    for (const auto& [name, value] : draft.attributes) emit_attribute(name, value, false);
    for (const auto& [name, input] : draft.inputs) {
      emit("tensor", name, input.shape, std::string(name_of(input.dtype)));
      emit("contents", name, {}, input.contents);
    }
    for (const std::string& name : draft.optional_outputs) emit("optional_output", name);
    for (const auto& [output, input] : draft.aliases) emit("alias", output, {}, input);
  }

  void evaluate(const Operator& op, const Call& call, const Arithmetic& rules) const {
    Evaluation evaluation(rules);
    evaluation.run_with_true_values(op, call);
    const auto emit_bounds = [&](const char* kind, const Expectation& of, const Bounded& bounds) {
      std::vector<double> values_then_radii(bounds.value.data(), bounds.value.data() + bounds.size());
      values_then_radii.insert(values_then_radii.end(), bounds.radius.data(),
                               bounds.radius.data() + bounds.size());
      std::vector<std::int64_t> integers{of.zero_sign == ZeroSign::checked ? 1 : 0};
      // As bits, since the reals are the bounds.
      if (of.common_factor) integers.push_back(std::bit_cast<std::int64_t>(*of.common_factor));
      emit(kind, of.output, integers, "", values_then_radii);
    };
    for (const Expectation& expectation : evaluation.expectations()) {
      if (expectation.admits) throw std::logic_error("Expectation::admits is for built-in operators only");
      if (expectation.alternative) emit_bounds("alternative", expectation, *expectation.alternative);
      if (const auto& values = expectation.true_values) {
        emit("true_values", expectation.output, {}, "",
             {values->data(), static_cast<std::size_t>(values->size())});
      }
      emit_bounds("bounds", expectation, expectation.bounds);
    }
    for (const auto& [name, tensor] : evaluation.exact()) {
      emit("exact", name, tensor.integers(0, tensor.size()), std::string(name_of(tensor.dtype)));
    }
  }

  const ConformanceQuestion& question_;
};

}  // namespace
}  // namespace conformance

int32_t conformance_reference(const ConformanceQuestion* question) {
  const conformance::Answerer answerer(*question);
  try {
    if (question->abi_version != CONFORMANCE_REFERENCE_ABI_VERSION) {
      throw std::runtime_error("it has ABI version " + std::to_string(CONFORMANCE_REFERENCE_ABI_VERSION) +
                               ", and this release takes " + std::to_string(question->abi_version));
    }
    return answerer.answer(question->what) ? CONFORMANCE_OK : CONFORMANCE_UNSUPPORTED;
  } catch (const conformance::Rejection& rejection) {
    answerer.emit("message", "", {}, rejection.what());
    return CONFORMANCE_REJECTED;
  } catch (const std::exception& error) {
    answerer.emit("message", "", {}, error.what());
    return CONFORMANCE_ERROR;
  }
}
