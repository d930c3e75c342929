#include "reference/numbers/choices.hpp"
#include "reference/numbers/functions.hpp"
#include "reference/numbers/number_format.hpp"
#include "reference/numbers/reductions.hpp"
#include "reference/operators/row_operator.hpp"

namespace conformance {
namespace {

class QuantizeFp8 final : public RowOperator {
 public:
  QuantizeFp8()
      : RowOperator({.id = "quantize_fp8",
                     .inputs = {{"X"}},
                     .outputs = {{"Y"}, {"scale"}},
                     .attributes = {{"min_scale", double{1.0F / (448 * 512)}}}}) {}

  TensorSpec output_spec(const Call& call, const std::string& output) const override {
    Shape shape = RowOperator::output_spec(call, output).shape;
    if (output == "Y") return {DType::float8_e4m3, shape};
    shape.back() = 1;
    return {DType::float32, shape};
  }

  void evaluate(const Call& call, Evaluation& evaluation) const override {
    const Bounded x = evaluation.load(call.input("X"), width(call));
    const Bounded largest = evaluation.constant(FloatFormat(DType::float8_e4m3).largest());
    Bounded scale = maximum(row_maxima(abs(x)) / largest, evaluation.constant(call.real("min_scale")));
    // Kernels differ in whether their maximum keeps a NaN, and an infinite scale leaves nothing to restore.
    for (Eigen::Index row = 0; row < x.rows(); ++row) {
      if (!x.value.row(row).isFinite().all()) scale.set(row, Bound::unconstrained());
    }
    // One more rounding for those that multiply by the scale's reciprocal.
    Bounded y = loosened(x / scale, 1);
    y.radius = y.value.isNaN().select(infinity, y.radius);
    y.value = y.value.isNaN().select(0.0, y.value);
    evaluation.expect("Y", std::move(y), ZeroSign::free);
    evaluation.expect("scale", std::move(scale), ZeroSign::free);
  }

 private:
  void check_rules(const Call& call) const override {
    RowOperator::check_rules(call);
    reject_if(!(call.real("min_scale") >= 0x1p-126 && call.real("min_scale") < infinity),
              "min_scale is no positive normal number");
  }
};

[[maybe_unused]] const bool registered = register_operator(std::make_unique<QuantizeFp8>());

}  // namespace
}  // namespace conformance
