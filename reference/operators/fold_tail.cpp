#include "reference/model/evaluation.hpp"
#include "reference/operators/fold_state.hpp"

namespace conformance::fold {
namespace {

class FoldTail final : public FoldOperator {
 public:
  FoldTail()
      : FoldOperator({.id = "fold_tail",
                      .inputs = {{"next_token", DType::int64},
                                 {"status", DType::int32},
                                 {"ctl", DType::int64, false, "updated_ctl"},
                                 {"ptrs", DType::int64}},
                      .outputs = {{"done"},
                                  {.name = "updated_ctl",
                                   .in_place_over = {"ctl"},
                                   .optional = true,
                                   .in_place_required = true}},
                      .attributes = {{"ctl_slot", std::int64_t{2}}}}) {}

  TensorSpec output_spec(const Call& call, const std::string& output) const override {
    return output == "done" ? TensorSpec{DType::int32, {1}}
                            : TensorSpec{DType::int64, call.input("ctl").shape};
  }

  void evaluate(const Call& call, Evaluation& evaluation) const override {
    const std::optional<std::int64_t> step = published_step(call);
    Words ctl = words_of(call.input("ctl"));
    Words record;
    if (step) {
      const std::int64_t slot = call.integer("ctl_slot");
      const std::int64_t status = status_of(call);
      if (slot >= 0) ctl[static_cast<std::size_t>(slot)] = call.input("next_token").integer_at(0);
      ctl[errors] |= status != 0 ? bad_status : 0;
      record = Ring(call).read(*step);
      record[4] |= status | ctl[errors];
      record[0] = ctl[counter];
    } else if (is_live(call)) {
      ctl[errors] |= bad_ring;
      ctl[muted] = 1;
    }
    evaluation.expect_exactly("done", Tensor::of_integers(call.outputs.at("done"), {step ? 1 : 0}));
    expect_state(call, evaluation, "ctl", ctl);
    Ring(call).expect(evaluation, step, record);
  }

  std::vector<AddressUse> address_uses(const Call& call) const override {
    return {Ring(call).use(published_step(call))};
  }

  Draft draw(Dice& dice) const override {
    Draft draft = draw_state(dice, 100);
    draft.attributes["ctl_slot"] = dice.pick({-1, 2, 8, 9});
    draft.inputs["next_token"] = {{DType::int64, {1}}};
    if (dice.one_in(2)) draft.optional_outputs = {"updated_ctl"};
    return draft;
  }

 private:
  /// The counter that the step was entered with, if this call publishes it.
  static std::optional<std::int64_t> published_step(const Call& call) {
    const std::int64_t steps = call.input("ctl").integer_at(counter);
    return is_live(call) && Ring(call).is_valid() && steps >= 1 ? std::optional(steps - 1) : std::nullopt;
  }

  void check_rules(const Call& call) const override {
    const std::int64_t slot = call.integer("ctl_slot");
    reject_if(slot != -1 && slot != 2 && slot != 8 && slot != 9, "ctl_slot is not -1, 2, 8 or 9");
    reject_if(call.input("next_token").size() != 1, "next_token does not have 1 element");
    reject_if(call.input("status").size() > largest_int32, "status has more than 2^31 - 1 elements");
    reject_if(call.input("ctl").size() < 8 || call.input("ctl").size() <= slot,
              "ctl has fewer than 8 words, or none at ctl_slot");
    reject_if(call.input("ptrs").size() != 2, "ptrs does not have 2 elements");
  }
};

[[maybe_unused]] const bool registered = register_operator(std::make_unique<FoldTail>());

}  // namespace
}  // namespace conformance::fold
