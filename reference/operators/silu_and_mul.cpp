#include "reference/operators/row_operator.hpp"

namespace conformance {
namespace {

class SiluAndMul final : public RowOperator {
 public:
  SiluAndMul() : RowOperator({.id = "silu_and_mul", .inputs = {{"X"}}, .outputs = {{"Y"}}}) {}

  TensorSpec output_spec(const Call& call, const std::string& output) const override {
    TensorSpec spec = RowOperator::output_spec(call, output);
    spec.shape.back() /= 2;
    return spec;
  }

  bool rounds_once() const override { return true; }

  void evaluate(const Call& call, Evaluation& evaluation) const override {
    const Bounded x = evaluation.load(call.input("X"), width(call));
    const Eigen::Index half = width(call) / 2;
    const Bounded gate = x.block(0, 0, x.rows(), half);
    const Bounded opening = sigmoid(gate);
    const Bounded up = x.block(0, half, x.rows(), half);
    evaluation.expect("Y", product({gate, opening, up}), ZeroSign::free);
  }

  std::vector<InputElement> sources(const Call& call, const std::string& /*output*/,
                                    std::int64_t index) const override {
    const std::int64_t half = width(call) / 2;
    const std::int64_t gate = index + index / half * half;
    return {{"X", gate}, {"X", gate + half}};
  }

  Draft draw(Dice& dice) const override {
    Draft draft = RowOperator::draw(dice);
    draft.inputs.at("X").shape.back() *= 2;
    return draft;
  }

 private:
  void check_rules(const Call& call) const override {
    RowOperator::check_rules(call);
    reject_if(width(call) % 2 != 0, "the last axis of X is odd");
  }
};

[[maybe_unused]] const bool registered = register_operator(std::make_unique<SiluAndMul>());

}  // namespace
}  // namespace conformance
