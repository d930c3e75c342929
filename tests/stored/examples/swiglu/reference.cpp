// An operator that conformance does not have: Y = gate * sigmoid(alpha * gate) * up.
#include <conformance/reference.hpp>

using namespace conformance;

class SwiGlu final : public Operator {
 public:
  SwiGlu()
      : Operator({.id = "swiglu",
                  .inputs = {{"gate"}, {"up"}},
                  .outputs = {{"Y", {"gate", "up"}}},
                  .attributes = {{"alpha", 1.0}}}) {}

  TensorSpec output_spec(const Call& call, const std::string& /*output*/) const override {
    return call.input("gate").spec();
  }

  // Each operation on Bounded also bounds what float32 can make of it, so there is no tolerance to choose.
  void evaluate(const Call& call, Evaluation& evaluation) const override {
    const Bounded gate = evaluation.load(call.input("gate"), 1);
    const Bounded up = evaluation.load(call.input("up"), 1);
    const Bounded opening = sigmoid(evaluation.constant(call.real("alpha")) * gate);
    evaluation.expect("Y", product({gate, opening, up}), ZeroSign::checked);
  }

  // Optional. With independent rows, a huge call is checked in tiles and a row is also run alone.
  RowSplit rows(const Call& call) const override {
    return RowSplit::uniform(call.input("gate").size(), {}, {"gate", "up", "Y"});
  }

 private:
  void check_rules(const Call& call) const override {
    reject_if(call.input("up").shape != call.input("gate").shape, "up is not shaped like gate");
  }
};

[[maybe_unused]] const bool registered = register_operator(std::make_unique<SwiGlu>());
