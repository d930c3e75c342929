#include "reference/numbers/statistics.hpp"
#include "reference/operators/row_operator.hpp"

namespace conformance {
namespace {

class Softmax final : public RowOperator {
 public:
  Softmax() : RowOperator({.id = "softmax", .inputs = {{"X"}}, .outputs = {{"Y", {"X"}}}}) {}

  bool rounds_once() const override { return true; }

  void evaluate(const Call& call, Evaluation& evaluation) const override {
    evaluation.expect("Y", row_softmax(evaluation.load(call.input("X"), width(call))), ZeroSign::free);
  }
};

[[maybe_unused]] const bool registered = register_operator(std::make_unique<Softmax>());

}  // namespace
}  // namespace conformance
