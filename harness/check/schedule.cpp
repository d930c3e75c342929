// Results must not depend on the order in which blocks and threads run, where a backend can choose it.
#include "harness/check/table.hpp"
#include "harness/procedure/variation.hpp"

namespace conformance {
namespace {

class Schedule final : public Checker {
 public:
  void after_acceptance(AcceptedCall& accepted) override {
    for (int schedule = 1; schedule < accepted.worker().runtime().schedule_count(); ++schedule) {
      const char* order = schedule == 1 ? "with blocks and threads in descending order"
                                        : "with blocks and threads in scattered order";
      check_variation(accepted, {.check = "schedule", .description = order, .schedule = schedule});
    }
  }
};

}  // namespace

std::unique_ptr<Checker> checks::schedule() { return std::make_unique<Schedule>(); }

}  // namespace conformance
