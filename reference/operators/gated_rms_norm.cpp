#include "reference/model/operator.hpp"
#include "reference/operators/chain_builder.hpp"
#include "reference/operators/inverse_rms.hpp"

namespace conformance {
namespace {

class GatedRmsNorm final : public Operator {
 public:
  GatedRmsNorm()
      : Operator({.id = "gated_rms_norm",
                  .inputs = {{"X"}, {.name = "scale", .may_be_float32 = true}, {"gate"}},
                  .outputs = {{"Y", {"X", "gate"}}},
                  .attributes = {{"epsilon", double{1e-5F}}, {"activation", "silu"}}}) {}

  TensorSpec output_spec(const Call& call, const std::string& /*output*/) const override {
    return call.input("X").spec();
  }

  NamedSizes sizes(const Call& call) const override {
    return {{"C", call.input("scale").size()}, {"rows", call.input("X").size() / call.input("scale").size()}};
  }

  bool rounds_once() const override { return true; }

  void evaluate(const Call& call, Evaluation& evaluation) const override {
    const Bounded x = evaluation.load(call.input("X"), width(call));
    const Bounded scale = evaluation.load(call.input("scale"), width(call));
    const Bounded gate = evaluation.load(call.input("gate"), width(call));
    const Bounded opening = sigmoid(gate);
    expect_normalised(evaluation, "Y", x, call.real("epsilon"), [&](const Bounded& r) {
      return uses_silu(call) ? product({x, r, scale, gate, opening}) : product({x, r, scale, opening});
    });
  }

  RowSplit rows(const Call& call) const override {
    return RowSplit::uniform(call.input("X").size() / width(call), {width(call)}, {"X", "gate", "Y"});
  }

  std::vector<Chain> chains(const Call& call) const override {
    const Shape groups{call.input("X").size() / width(call), width(call)};
    const ChainBuilder::Value x{"X", groups};
    const ChainBuilder::Value scale{"scale", Shape{width(call)}};
    const double epsilon = call.real("epsilon");
    std::vector<Chain> chains;
    for (const Chain::Kind kind : {Chain::Kind::float32, Chain::Kind::exported}) {
      ChainBuilder chain(call.input("X").dtype);
      // Exporters normalise in T, which rounds a first time.
      const bool is_mixed = call.input("scale").dtype != call.input("X").dtype;
      const auto normalised = is_mixed ? chain.rms_norm(chain.widen(x), scale, epsilon)
                              : kind == Chain::Kind::exported
                                  ? chain.widen(chain.rms_norm(x, scale, epsilon))
                                  : chain.rms_norm(chain.widen(x), chain.widen(scale), epsilon);
      const auto gate = chain.widen({"gate", groups});
      const auto opening = chain.sigmoid(gate);
      chain.output("Y",
                   chain.narrow(chain.mul(normalised, uses_silu(call) ? chain.mul(gate, opening) : opening)));
      chains.push_back(chain.finish(kind));
    }
    return chains;
  }

  std::vector<InputElement> sources(const Call& call, const std::string& /*output*/,
                                    std::int64_t index) const override {
    return {{"X", index}, {"scale", index % width(call)}, {"gate", index}};
  }

  Draft draw(Dice& dice) const override {
    const DType type = dice.float_type();
    const std::int64_t width = dice.extent(18000);
    const Shape shape = dice.shape(30000, {width * dice.count(std::min<std::int64_t>(4, 18000 / width))});
    return {{{"epsilon", dice.pick({1e-5, 1e-6, 0.0, 1.0, 1e-30})},
             {"activation", dice.pick({"silu", "swish", "sigmoid"})}},
            {{"X", {{type, shape}}}, {"scale", {{type, {width}}}}, {"gate", {{type, shape}}}}};
  }

 private:
  static std::int64_t width(const Call& call) { return call.input("scale").size(); }
  static bool uses_silu(const Call& call) {
    return call.text("activation") == "silu" || call.text("activation") == "swish";
  }

  // The contract's limit of 2^31 - 1 groups comes from a launch shape: beyond it a case says may_reject.
  void check_rules(const Call& call) const override {
    const Tensor& x = call.input("X");
    reject_if(x.rank() == 0, "X has rank 0");
    reject_if(call.input("gate").shape != x.shape, "gate is not shaped like X");
    reject_if(width(call) == 0 || width(call) > largest_int32, "C is 0 or above 2^31 - 1");
    reject_if(x.shape.back() % width(call) != 0, "the last axis of X is not a multiple of C");
    reject_if(!uses_silu(call) && call.text("activation") != "sigmoid",
              "activation is not silu, swish or sigmoid");
  }
};

[[maybe_unused]] const bool registered = register_operator(std::make_unique<GatedRmsNorm>());

}  // namespace
}  // namespace conformance
