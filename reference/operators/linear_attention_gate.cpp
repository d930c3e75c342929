#include "reference/model/evaluation.hpp"
#include "reference/model/operator.hpp"
#include "reference/operators/chain_builder.hpp"

namespace conformance {
namespace {

class LinearAttentionGate final : public Operator {
 public:
  LinearAttentionGate()
      : Operator(
            {.id = "linear_attention_gate",
             .inputs = {{"a"},
                        {"dt_bias", DType::float32},
                        {"decay_scale", DType::float32},
                        {.name = "b", .optional = true}},
             .outputs = {{"decay", {"a"}}, {.name = "beta", .in_place_over = {"b"}, .optional = true}}}) {}

  TensorSpec output_spec(const Call& call, const std::string& /*output*/) const override {
    return call.input("a").spec();
  }

  bool rounds_once() const override { return true; }

  NamedSizes sizes(const Call& call) const override {
    return {{"H", heads(call)}, {"rows", call.input("a").size() / heads(call)}};
  }

  void evaluate(const Call& call, Evaluation& evaluation) const override {
    const auto load = [&](const char* name) { return evaluation.load(call.input(name), heads(call)); };
    evaluation.expect("decay", load("decay_scale") * softplus(load("a") + load("dt_bias")),
                      ZeroSign::checked);
    if (call.wants("beta")) evaluation.expect("beta", sigmoid(load("b")), ZeroSign::checked);
  }

  RowSplit rows(const Call& call) const override {
    RowSplit split =
        RowSplit::uniform(call.input("a").size() / heads(call), {heads(call)}, {"a", "decay", "beta"});
    if (call.wants("beta")) split.axes["b"] = split.axes["a"];
    return split;
  }

  std::vector<Chain> chains(const Call& call) const override {
    std::vector<Chain> chains;
    for (const Chain::Kind kind : {Chain::Kind::float32, Chain::Kind::exported}) {
      ChainBuilder chain(call.input("a").dtype);
      const Shape per_head{heads(call)};
      const auto step = chain.softplus(chain.add(chain.widen({"a"}), {"dt_bias", per_head}));
      chain.output("decay", chain.narrow(chain.mul(step, {"decay_scale", per_head})));
      if (call.wants("beta")) {
        chain.output("beta", kind == Chain::Kind::exported ? chain.sigmoid({"b"})
                                                           : chain.narrow(chain.sigmoid(chain.widen({"b"}))));
      }
      chains.push_back(chain.finish(kind));
    }
    return chains;
  }

  std::vector<InputElement> sources(const Call& call, const std::string& output,
                                    std::int64_t index) const override {
    if (output == "beta") return {{"b", index}};
    return {{"a", index}, {"dt_bias", index % heads(call)}, {"decay_scale", index % heads(call)}};
  }

  Draft draw(Dice& dice) const override {
    const DType type = dice.float_type();
    const std::int64_t width = dice.extent(3000);
    const Shape shape = dice.shape(30000, {width});
    Draft draft{{},
                {{"a", {{type, shape}}},
                 {"dt_bias", {{DType::float32, {width}}}},
                 {"decay_scale", {{DType::float32, {width}}}}}};
    if (dice.one_in(3)) return draft;
    draft.inputs["b"] = {{type, shape}};
    if (!dice.one_in(3)) draft.optional_outputs = {"beta"};
    return draft;
  }

 private:
  static std::int64_t heads(const Call& call) { return call.input("a").shape.back(); }

  void check_rules(const Call& call) const override {
    const Tensor& a = call.input("a");
    reject_if(a.rank() == 0, "a has rank 0");
    reject_if(heads(call) == 0 || heads(call) > largest_int32, "H is 0 or above 2^31 - 1");
    reject_if(call.input("dt_bias").size() != heads(call), "dt_bias does not have H elements");
    reject_if(call.input("decay_scale").size() != heads(call), "decay_scale does not have H elements");
    reject_if(a.size() > 256 * largest_int32, "a has more than 256 * (2^31 - 1) elements");
    if (!call.wants("beta")) return;
    reject_if(!call.has("b"), "beta is requested without b");
    reject_if(call.input("b").shape != a.shape, "beta is requested and b is not shaped like a");
  }
};

[[maybe_unused]] const bool registered = register_operator(std::make_unique<LinearAttentionGate>());

}  // namespace
}  // namespace conformance
