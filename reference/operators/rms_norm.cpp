#include "reference/operator.hpp"
#include "reference/operators/inverse_rms.hpp"

namespace conformance {
namespace {

class RmsNorm final : public Operator {
 public:
  RmsNorm()
      : Operator({.id = "rms_norm",
                  .inputs = {{"X"}, {"scale"}},
                  .outputs = {{"Y", {"X"}}},
                  .attributes = {{"epsilon", double{1e-5F}}, {"axis", std::int64_t{-1}}}}) {}

  TensorSpec output_spec(const Call& call, const std::string& /*output*/) const override {
    return call.input("X").spec();
  }

  void evaluate(const Call& call, Evaluation& evaluation) const override {
    const Bounded scale = evaluation.load(call.input("scale"), call.input("scale").size());
    const Bounded x = evaluation.load(call.input("X"), scale.columns());
    expect_normalised(evaluation, "Y", x, call.real("epsilon"),
                      [&](const Bounded& r) { return product({x, r, scale}); });
  }

  RowSplit rows(const Call& call) const override {
    if (first_axis(call) == 0) return {};
    // Leading ones keep the rank, and with it the meaning of `axis`.
    const RowAxis axis{Shape(static_cast<std::size_t>(first_axis(call) - 1), 1), call.input("scale").shape};
    return {call.input("X").size() / call.input("scale").size(), {{"X", axis}, {"Y", axis}}};
  }

  std::vector<InputElement> sources(const Call& call, const std::string& /*output*/,
                                    std::int64_t index) const override {
    return {{"X", index}, {"scale", index % call.input("scale").size()}};
  }

 private:
  static std::int64_t first_axis(const Call& call) {
    const std::int64_t axis = call.integer("axis");
    return axis < 0 ? axis + call.input("X").rank() : axis;
  }

  void check_rules(const Call& call) const override {
    const Tensor& x = call.input("X");
    reject_if(first_axis(call) < 0 || first_axis(call) >= x.rank(), "axis is outside the rank of X");
    reject_if(call.input("scale").shape != Shape(x.shape.begin() + first_axis(call), x.shape.end()),
              "scale is not shaped like the normalised axes");
    reject_if(call.input("scale").size() == 0, "a normalised axis is empty");
  }
};

[[maybe_unused]] const bool registered = register_operator(std::make_unique<RmsNorm>());

}  // namespace
}  // namespace conformance
