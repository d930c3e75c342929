#include "reference/numbers/choices.hpp"
#include "reference/operators/inverse_rms.hpp"
#include "reference/operators/row_operator.hpp"

namespace conformance {
namespace {

class AddRmsNorm final : public RowOperator {
 public:
  AddRmsNorm()
      : RowOperator({.id = "add_rms_norm",
                     .inputs = {{"X"}, {"residual"}, {"scale"}},
                     .outputs = {{"Y", {"X"}}, {"sum", {"residual"}}},
                     .attributes = {{"epsilon", double{1e-5F}}}}) {}

  void evaluate(const Call& call, Evaluation& evaluation) const override {
    const auto input = [&](const char* name) { return evaluation.load(call.input(name), width(call)); };
    const DType type = call.input("X").dtype;
    const Bounded wide = add_in(DType::float32, input("X"), input("residual"));
    evaluation.expect("sum", round_to(type, wide), ZeroSign::free);
    // Trusted kernels differ in whether they normalise the stored sum or the one in float32.
    const Bounded sum = may_round(type, wide);
    const Bounded scale = input("scale");
    expect_normalised(evaluation, "Y", sum, call.real("epsilon"),
                      [&](const Bounded& r) { return product({sum, r, scale}); });
  }
};

[[maybe_unused]] const bool registered = register_operator(std::make_unique<AddRmsNorm>());

}  // namespace
}  // namespace conformance
