// The same run again must give the same bits.
#include "harness/check/table.hpp"
#include "harness/procedure/variation.hpp"

namespace conformance {
namespace {

class Repeat final : public Checker {
 public:
  void after_acceptance(AcceptedCall& accepted) override {
    check_variation(accepted, {"repeat", "that repeats the first"});
  }

  // Where no schedule can be chosen, a race may have spoilt one run and spared the repeat. It must not be
  // taken for wrong values, or for the fault of that run's conditions.
  void after_failure(AcceptedCall& accepted) override {
    if (accepted.worker().runtime().schedule_count() > 1) return;
    // A replay may have left the implementation's own state out of step.
    if (accepted.findings().failed("graph_replay")) return;
    if (!accepted.runner) accepted.runner = accepted.new_runner();
    for (int i = 0; i < 8 && !accepted.findings().failed("repeat"); ++i) after_acceptance(accepted);
  }
};

}  // namespace

std::unique_ptr<Checker> checks::repeat() { return std::make_unique<Repeat>(); }

}  // namespace conformance
