#include "reference/numbers/functions.hpp"
#include "reference/numbers/statistics.hpp"
#include "reference/operators/row_operator.hpp"

namespace conformance {
namespace {

class LayerNorm final : public RowOperator {
 public:
  LayerNorm()
      : RowOperator({.id = "layer_norm",
                     .inputs = {{"X"}, {"scale"}, {.name = "bias", .optional = true}},
                     .outputs = {{"Y", {"X"}}},
                     .attributes = {{"epsilon", double{1e-5F}}}}) {}

  bool rounds_once() const override { return true; }

  void evaluate(const Call& call, Evaluation& evaluation) const override {
    const Bounded x = evaluation.load(call.input("X"), width(call));
    const Bounded scale = evaluation.load(call.input("scale"), width(call));
    const Bounded centred = x - row_means(x);
    const Bounded factor = rsqrt(row_variances(x) + evaluation.constant(call.real("epsilon")));
    const Bounded y = product({centred, factor, scale});
    evaluation.expect("Y", call.has("bias") ? y + evaluation.load(call.input("bias"), width(call)) : y,
                      ZeroSign::free);
  }
};

[[maybe_unused]] const bool registered = register_operator(std::make_unique<LayerNorm>());

}  // namespace
}  // namespace conformance
