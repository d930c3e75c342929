// cast, sigmoid and softplus.
#include "reference/model/evaluation.hpp"
#include "reference/model/operator.hpp"
#include "reference/operators/outcomes.hpp"

namespace conformance {
namespace {

class Unary : public Operator {
 public:
  using Operator::Operator;

  RowSplit rows(const Call& call) const override {
    return RowSplit::uniform(call.input(input()).size(), {}, {input(), signature().outputs.front().name});
  }

  std::vector<InputElement> sources(const Call& /*call*/, const std::string& /*output*/,
                                    std::int64_t index) const override {
    return {{input(), index}};
  }

 protected:
  Bounded load(const Call& call, const Evaluation& evaluation) const {
    return evaluation.load(call.input(input()), call.input(input()).size());
  }

 private:
  const std::string& input() const { return signature().inputs.front().name; }
};

class Activation final : public Unary {
 public:
  Activation(const char* id, Bounded (*function)(const Bounded&))
      : Unary({.id = id, .inputs = {{"X"}}, .outputs = {{"Y", {"X"}}}}), function_(function) {}

  TensorSpec output_spec(const Call& call, const std::string& /*output*/) const override {
    return call.input("X").spec();
  }

  void evaluate(const Call& call, Evaluation& evaluation) const override {
    evaluation.expect("Y", function_(load(call, evaluation)), ZeroSign::checked);
  }

 private:
  void check_rules(const Call& /*call*/) const override {}

  Bounded (*function_)(const Bounded&);
};

class Cast final : public Unary {
 public:
  Cast()
      : Unary({.id = "cast",
               .inputs = {{"input"}},
               .outputs = {{"output", {"input"}}},
               .attributes = {{.name = "to", .value = "", .required = true}}}) {}

  TensorSpec output_spec(const Call& call, const std::string& /*output*/) const override {
    return {call.attributes.contains("to") ? target(call).value_or(DType::float32) : DType::float32,
            call.input("input").shape};
  }

  void evaluate(const Call& call, Evaluation& evaluation) const override {
    const DType to = call.outputs.at("output").dtype;
    expect_outcomes(
        call, evaluation, "output", round_to(to, load(call, evaluation)),
        [to, input = call.input("input")](std::int64_t i) { return Outcomes(input, i).rounded_to(to); });
  }

  Draft draw(Dice& dice) const override {
    Draft draft = Unary::draw(dice);
    draft.attributes["to"] = std::string(name_of(dice.float_type()));
    return draft;
  }

 private:
  static std::optional<DType> target(const Call& call) {
    for (const DTypeInfo& info : all_dtypes) {
      if (info.name == call.text("to")) return info.dtype;
    }
    return std::nullopt;
  }

  void check_rules(const Call& call) const override {
    reject_if(!is_kernel_float(target(call).value_or(DType::int8)), "to is not float32, float16 or bfloat16");
  }
};

[[maybe_unused]] const bool registered =
    register_operator(std::make_unique<Cast>()) &&
    register_operator(std::make_unique<Activation>("sigmoid", sigmoid)) &&
    register_operator(std::make_unique<Activation>("softplus", softplus));

}  // namespace
}  // namespace conformance
