// Results must not depend on what outputs, workspace and shared memory held before.
#include "harness/check/table.hpp"
#include "harness/procedure/variation.hpp"

namespace conformance {
namespace {

class OutputsWritten final : public Checker {
 public:
  void after_acceptance(AcceptedCall& accepted) override {
    check_variation(accepted, {.check = "outputs_written",
                               .description = "with another poison in outputs, workspace and shared memory",
                               .poison = Poison::finite});
  }
};

}  // namespace

std::unique_ptr<Checker> checks::outputs_written() { return std::make_unique<OutputsWritten>(); }

}  // namespace conformance
