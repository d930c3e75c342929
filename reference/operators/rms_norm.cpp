#include "reference/model/operator.hpp"
#include "reference/operators/inverse_rms.hpp"

namespace conformance {
namespace {

class RmsNorm final : public Operator {
 public:
  RmsNorm()
      : Operator({.id = "rms_norm",
                  .inputs = {{"X"}, {.name = "scale", .may_be_float32 = true}},
                  .outputs = {{"Y", {"X"}}},
                  .attributes = {{"epsilon", double{1e-5F}}, {"axis", std::int64_t{-1}}}}) {}

  TensorSpec output_spec(const Call& call, const std::string& /*output*/) const override {
    return call.input("X").spec();
  }

  NamedSizes sizes(const Call& call) const override {
    return {{"C", call.input("scale").size()}, {"rows", call.input("X").size() / call.input("scale").size()}};
  }

  bool rounds_once() const override { return true; }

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

  Draft draw(Dice& dice) const override {
    const DType type = dice.float_type();
    Shape group{dice.extent(5000)};
    if (dice.one_in(3)) group.insert(group.begin(), dice.extent(4));
    const Shape shape = dice.shape(30000, group);
    const std::int64_t axis = (dice.one_in(2) ? std::ssize(shape) : 0) - std::ssize(group);
    return {{{"epsilon", dice.pick({1e-5, 0.0, 1.0, 1e-30})}, {"axis", axis}},
            {{"X", {{type, shape}}}, {"scale", {{type, group}}}}};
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
