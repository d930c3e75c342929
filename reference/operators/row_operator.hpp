// What the operators share that work on each run of X's last axis by itself.
#pragma once

#include "reference/model/evaluation.hpp"
#include "reference/model/operator.hpp"

namespace conformance {

class RowOperator : public Operator {
 public:
  explicit RowOperator(Signature signature) : Operator(replaceable(std::move(signature))) {}

  TensorSpec output_spec(const Call& call, const std::string& /*output*/) const override {
    reject_if(call.input("X").rank() == 0, "X needs a last axis");
    return call.input("X").spec();
  }

  NamedSizes sizes(const Call& call) const override {
    return {{"C", width(call)}, {"rows", rows(call).rows}};
  }

  RowSplit rows(const Call& call) const override {
    RowSplit split{call.input("X").size() / width(call), {}};
    for (const auto& [name, tensor] : call.inputs) {
      if (!is_weight(name)) split.axes[name] = {{}, {tensor.shape.back()}};
    }
    for (const auto& [name, spec] : call.outputs) split.axes[name] = {{}, {spec.shape.back()}};
    return split;
  }

  std::vector<InputElement> sources(const Call& call, const std::string& output,
                                    std::int64_t index) const override {
    std::vector<InputElement> elements;
    if (call.outputs.at(output).shape != call.input("X").shape) return elements;
    for (const auto& [name, tensor] : call.inputs) elements.push_back({name, index % tensor.size()});
    return elements;
  }

  Draft draw(Dice& dice) const override {
    const DType type = dice.float_type();
    const Shape shape = dice.shape(30000, {dice.extent(dice.one_in(10) ? 20000 : 3000)});
    Draft draft;
    for (const InputParameter& input : signature().inputs) {
      if (!input.optional || dice.one_in(2))
        draft.inputs[input.name] = {{type, is_weight(input.name) ? Shape{shape.back()} : shape}};
    }
    for (const AttributeParameter& attribute : signature().attributes)
      draft.attributes[attribute.name] = dice.pick({1e-5, 1e-5, 1.0, 1e-30});
    return draft;
  }

 protected:
  static std::int64_t width(const Call& call) { return call.input("X").shape.back(); }

  void check_rules(const Call& call) const override {
    const Tensor& x = call.input("X");
    reject_if(x.rank() == 0 || width(call) == 0, "X needs a last axis that is not empty");
    for (const auto& [name, tensor] : call.inputs) {
      if (tensor.shape != (is_weight(name) ? Shape{width(call)} : x.shape))
        throw Rejection(name +
                        (is_weight(name) ? " is not shaped like X's last axis" : " is not shaped like X"));
    }
  }

 private:
  static bool is_weight(const std::string& input) { return input == "scale" || input == "bias"; }

  static Signature replaceable(Signature signature) {
    signature.is_replaceable = true;
    return signature;
  }
};

}  // namespace conformance
