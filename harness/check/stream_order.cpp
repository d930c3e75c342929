// All of a call's work must go on its stream. Work anywhere else sees the inputs before they arrive.
#include "harness/check/table.hpp"
#include "harness/procedure/variation.hpp"

namespace conformance {
namespace {

class StreamOrder final : public Checker {
 public:
  void after_acceptance(AcceptedCall& accepted) override {
    if (!accepted.worker().backend().has_streams()) return;
    const RunConditions late{.check = "stream_order",
                             .description = "whose inputs arrive late on its stream",
                             .delivery = Delivery::late_inputs};
    const auto says_nothing = [](const Variation& run) {
      return run.finding.status == Status::pass && !run.seen.inputs_came_late;
    };
    Variation run = try_variation(accepted, late);
    // The stall may have run out only because the host was busy with something else.
    if (says_nothing(run) && accepted.worker().backend().is_gpu()) run = try_variation(accepted, late);
    if (says_nothing(run)) {
      return accepted.findings().not_checked(late.check,
                                             "the call waits for its stream, so its inputs cannot come late");
    }
    accepted.findings().record(run.finding);
    accepted.trusts_stream = accepted.in_case.overlaps_work() && !accepted.findings().any_failed();
  }
};

}  // namespace

std::unique_ptr<Checker> checks::stream_order() { return std::make_unique<StreamOrder>(); }

}  // namespace conformance
