// PTX leaves some roundings to the GPU's assembler and hardware. Results must be right whichever they choose.
#include "harness/check/table.hpp"
#include "harness/procedure/variation.hpp"

namespace conformance {
namespace {

class Rounding final : public Checker {
 public:
  void after_acceptance(AcceptedCall& accepted) override {
    Detectors* const detectors = accepted.worker().runtime().detectors();
    if (detectors == nullptr || !detectors->take_open_results()) return;
    check_variation(accepted,
                    {.check = "rounding",
                     .description = "with the other roundings that PTX allows",
                     .rounds_otherwise = true},
                    OtherBits::must_be_within_bounds);
  }

  void before_call(const CallContext& context, RunConditions& /*first_run*/) override {
    if (Detectors* const detectors = context.worker().runtime().detectors()) detectors->take_open_results();
  }
};

}  // namespace

std::unique_ptr<Checker> checks::rounding() { return std::make_unique<Rounding>(); }

}  // namespace conformance
