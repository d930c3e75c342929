#include "reference/model/evaluation.hpp"
#include "reference/model/operator.hpp"
#include "reference/operators/chain_builder.hpp"
#include "reference/operators/outcomes.hpp"

namespace conformance {
namespace {

class GatedAdd final : public Operator {
 public:
  GatedAdd()
      : Operator(
            {.id = "gated_add", .inputs = {{"X"}, {"Y"}, {"gate"}}, .outputs = {{"output", {"X", "Y"}}}}) {}

  TensorSpec output_spec(const Call& call, const std::string& /*output*/) const override {
    return call.input("X").spec();
  }

  NamedSizes sizes(const Call& call) const override {
    return {{"C", call.input("X").shape.back()}, {"rows", call.input("gate").size()}};
  }

  void evaluate(const Call& call, Evaluation& evaluation) const override {
    const DType type = call.input("X").dtype;
    const Bounded x = evaluation.load(call.input("X"), width(call));
    const Bounded y = evaluation.load(call.input("Y"), width(call));
    const Bounded gate = evaluation.load(call.input("gate"), 1);
    expect_outcomes(call, evaluation, "output", add_in(type, x, multiply_in(type, y, gate)),
                    [type, columns = width(call), x = call.input("X"), y = call.input("Y"),
                     gate = call.input("gate")](std::int64_t i) {
                      return Outcomes(type, std::plus(), {x, i},
                                      {type, std::multiplies(), {y, i}, {gate, i / columns}});
                    });
  }

  RowSplit rows(const Call& call) const override {
    // A vector has one gate, so its elements are independent too.
    if (call.input("X").rank() == 1) return RowSplit::uniform(width(call), {}, {"X", "Y", "output"});
    RowSplit split = RowSplit::uniform(call.input("gate").size(), {width(call)}, {"X", "Y", "output"});
    split.axes["gate"] = {{}, {1}};
    return split;
  }

  std::vector<Chain> chains(const Call& call) const override {
    // The exported chain already has the operator's two roundings.
    ChainBuilder chain(call.input("X").dtype);
    chain.output("output", chain.add({"X"}, chain.mul({"Y"}, {"gate"})));
    const Chain exact = chain.finish(Chain::Kind::float32);
    return {exact, {Chain::Kind::exported, exact.nodes}};
  }

  std::vector<InputElement> sources(const Call& call, const std::string& /*output*/,
                                    std::int64_t index) const override {
    return {{"X", index}, {"Y", index}, {"gate", index / width(call)}};
  }

  Draft draw(Dice& dice) const override {
    const DType type = dice.float_type();
    const Shape shape = dice.shape(30000, {dice.extent(5000)});
    Shape rows = shape;
    rows.back() = 1;
    return {{}, {{"X", {{type, shape}}}, {"Y", {{type, shape}}}, {"gate", {{type, rows}}}}};
  }

 private:
  static std::int64_t width(const Call& call) { return call.input("X").shape.back(); }

  void check_rules(const Call& call) const override {
    const Tensor& x = call.input("X");
    const Tensor& gate = call.input("gate");
    reject_if(x.rank() == 0, "X has rank 0");
    reject_if(call.input("Y").shape != x.shape, "Y is not shaped like X");
    reject_if(gate.rank() != x.rank(), "gate does not have the rank of X");
    reject_if(width(call) == 0, "C is 0");
    reject_if(gate.shape.back() != 1, "the last axis of gate is not 1");
    reject_if(!std::equal(x.shape.begin(), x.shape.end() - 1, gate.shape.begin()),
              "gate and X differ in a leading axis");
    reject_if(x.size() > 256 * largest_int32, "X has more than 256 * (2^31 - 1) elements");
  }
};

[[maybe_unused]] const bool registered = register_operator(std::make_unique<GatedAdd>());

}  // namespace
}  // namespace conformance
