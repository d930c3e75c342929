// A valid call must be answered, and an invalid one refused.
#include <fmt/core.h>

#include "harness/check/table.hpp"
#include "harness/execute/features.hpp"

namespace conformance {
namespace {

class Acceptance final : public Checker {
 public:
  void before_call(const CallContext& context, RunConditions& /*first_run*/) override {
    const DType type = context.op().storage_type(context.call());
    if (!is_kernel_float(type) || context.takes_type()) return;
    const std::string lack =
        fmt::format("the implementation of {} lacks {}", context.implementation.id, name_of(type));
    if (context.in_case.settings.profile == Profile::bare_kernel) throw OutsideDomain{lack};
    context.in_case.end_with("support", lack);
  }

  void after_first_answer(const CallContext& context, const Answer& answer) override {
    CaseContext& in_case = context.in_case;
    if (!answer.ok() && !answer.refused()) in_case.end_with("launch", "the call failed: " + answer.message);
    if (const std::optional<std::string>& rejection = context.resolved.rejection; rejection && answer.ok()) {
      in_case.end_with("acceptance", "the call was accepted, but must be refused: " + *rejection);
    }
    // A refusal that the contract allows has tested nothing of a kernel.
    const bool is_bare = in_case.settings.profile == Profile::bare_kernel && !context.resolved.rejection;
    if (is_bare && (in_case.is_outside_domain(answer) || (answer.refused() && may_refuse(context))))
      throw OutsideDomain{answer.message};
    if (answer.refused() && !may_refuse(context)) {
      const bool unsupported = answer.status == CONFORMANCE_UNSUPPORTED;
      in_case.end_with(
          unsupported ? "support" : "acceptance",
          fmt::format("a valid call was {}: {}", unsupported ? "not supported" : "refused", answer.message));
    }
    in_case.findings.pass("acceptance", answer.ok() ? "accepted" : "refused: " + answer.message);
  }

 private:
  static bool may_refuse(const CallContext& context) {
    if (context.expect == Expect::reject ||
        !missing_features(context.implementation, context.resolved).empty())
      return true;
    return (context.expect == Expect::may_reject || context.op().may_be_refused(context.call())) &&
           !context.promises(CONFORMANCE_PROMISE_NO_OPTIONAL_REFUSAL);
  }
};

}  // namespace

std::unique_ptr<Checker> checks::acceptance() { return std::make_unique<Acceptance>(); }

}  // namespace conformance
