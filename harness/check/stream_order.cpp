// All of a call's work must go on its stream. Work anywhere else sees the inputs before they arrive.
#include "harness/check/table.hpp"
#include "harness/procedure/variation.hpp"

namespace conformance {
namespace {

class StreamOrder final : public Checker {
 public:
  void after_acceptance(AcceptedCall& accepted) override {
    if (!accepted.worker().backend().has_streams()) return;
    check_late_variation(accepted, {.check = "stream_order",
                                    .description = "whose inputs arrive late on its stream",
                                    .delivery = Delivery::late_inputs});
  }
};

}  // namespace

std::unique_ptr<Checker> checks::stream_order() { return std::make_unique<StreamOrder>(); }

}  // namespace conformance
