// A kernel that may start while its predecessor runs must touch no tensor before it has waited for that.
#include "harness/check/table.hpp"
#include "harness/procedure/variation.hpp"

namespace conformance {
namespace {

class EarlyStart final : public Checker {
 public:
  void after_acceptance(AcceptedCall& accepted) override {
    if (!accepted.worker().backend().has_streams()) return;
    if (!accepted.worker().runtime().starts_kernels_early())
      return accepted.findings().not_checked("early_start", accepted.worker().backend().is_gpu()
                                                                ? "this GPU starts no kernel early"
                                                                : "PTX before sm_90 starts no kernel early");
    if (!accepted.resolved.strides.empty())
      return accepted.findings().not_checked("early_start",
                                             "the case's strides put another kernel before the call");
    check_late_variation(accepted, {.check = "early_start",
                                    .description = "whose predecessor lets it start early",
                                    .delivery = Delivery::slow_inputs});
  }
};

}  // namespace

std::unique_ptr<Checker> checks::early_start() { return std::make_unique<EarlyStart>(); }

}  // namespace conformance
