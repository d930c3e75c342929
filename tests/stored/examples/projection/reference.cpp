// An operator with long sums, where the check accuracy decides: Y = X W'.
#include <conformance/reference.hpp>

using namespace conformance;

class Projection final : public Operator {
 public:
  Projection() : Operator({.id = "projection", .inputs = {{"X"}, {"W"}}, .outputs = {{"Y"}}}) {}

  TensorSpec output_spec(const Call& call, const std::string& /*output*/) const override {
    check_rules(call);
    return {call.input("X").dtype, {call.input("X").shape[0], call.input("W").shape[0]}};
  }

  void evaluate(const Call& call, Evaluation& evaluation) const override {
    const std::int64_t width = call.input("X").shape[1];
    const Bounded x = evaluation.load(call.input("X"), width);
    evaluation.expect("Y", dot_rows(x, evaluation.copy(call.input("W"), width).value), ZeroSign::free);
  }

 private:
  void check_rules(const Call& call) const override {
    const Shape& x = call.input("X").shape;
    const Shape& w = call.input("W").shape;
    reject_if(x.size() != 2 || w.size() != 2 || x[1] != w[1] || x[1] == 0,
              "X and W are not matrices of one positive width");
  }
};

[[maybe_unused]] const bool registered = register_operator(std::make_unique<Projection>());
