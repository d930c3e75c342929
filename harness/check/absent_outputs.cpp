// Makes the call once with the optional outputs that the case leaves out. An implementation that keeps their
// addresses, or never looks whether it has them, then shows in the runs without them.
#include <fmt/core.h>

#include "harness/check/table.hpp"
#include "harness/procedure/call_procedure.hpp"

namespace conformance {
namespace {

class AbsentOutputs final : public Checker {
 public:
  void before_call(const CallContext& context, RunConditions& first_run) override {
    runner_.reset();
    full_ = {&context.op(), context.call()};
    names_ = context.resolved.rejection || context.in_case.under_sanitizer() ? std::vector<std::string>()
                                                                             : add_outputs(full_);
    if (names_.empty()) return;
    runner_ = std::make_unique<GuardedRunner>(context.worker(), context.implementation, full_);
    run_checked(context.in_case, *runner_, {"crash", "with every optional output"});
    for (const std::string& name : names_) runner_->retire(name);
    first_run.check = "absent_outputs";
    first_run.description = "without its optional outputs";
  }

  void after_acceptance(AcceptedCall& accepted) override {
    if (!names_.empty()) finish_batch(accepted.in_case);
    for (const std::string& name : names_) {
      if (runner_->still_retired(name)) {
        accepted.findings().pass("absent_outputs");
      } else {
        accepted.findings().record(
            {.name = "absent_outputs",
             .status = Status::fail,
             .message = fmt::format("a call without {} wrote to where an earlier call had it", name),
             .tensor = name,
             .memory = MemoryFinding{"inside", std::nullopt}});
      }
    }
  }

 private:
  /// Returns their names, or none if the contract does not allow them here.
  static std::vector<std::string> add_outputs(ResolvedCall& resolved) {
    const Call given = resolved.call;
    std::vector<std::string> names;
    try {
      for (const OutputParameter& output : resolved.op->signature().outputs) {
        if (given.wants(output.name)) continue;
        names.push_back(output.name);
        resolved.call.outputs.emplace(output.name, resolved.op->output_spec(given, output.name));
      }
      if (!names.empty()) resolved.op->validate(resolved.call);
    } catch (const Rejection&) {
      names.clear();
    }
    return names;
  }

  ResolvedCall full_;
  std::vector<std::string> names_;
  std::unique_ptr<GuardedRunner> runner_;
};

}  // namespace

std::unique_ptr<Checker> checks::absent_outputs() { return std::make_unique<AbsentOutputs>(); }

}  // namespace conformance
