#include "harness/check/call_check.hpp"

#include <fmt/core.h>

#include "harness/check/chains.hpp"
#include "harness/check/variations.hpp"

namespace conformance {
namespace {

/// Makes the call once with the optional outputs that the case leaves out. An implementation that keeps their
/// addresses, or never looks whether it has them, then shows in the runs without them.
class AbsentOutputs {
 public:
  explicit AbsentOutputs(const CallContext& context)
      : context_(context), full_{context.bound.op, context.call()} {
    if (context.bound.rejection || context.session.options.sanitizing) return;
    try {
      for (const OutputParameter& output : context.op().signature().outputs) {
        if (context.call().wants(output.name)) continue;
        names_.push_back(output.name);
        full_.call.outputs.emplace(output.name, context.op().output_spec(context.call(), output.name));
      }
      context.op().validate(full_.call);
    } catch (const Rejection&) {
      names_.clear();
    }
    if (names_.empty()) return;
    rig_ = std::make_unique<Rig>(context.session, context.findings, context.implementation, full_);
    rig_->run({"crash", "with every optional output"});
    for (const std::string& name : names_) rig_->retire(name);
  }

  bool watching() const { return !names_.empty(); }

  void record() const {
    for (const std::string& name : names_) {
      if (rig_->still_retired(name)) {
        context_.findings.pass("absent_outputs");
      } else {
        context_.findings.record(
            {.name = "absent_outputs",
             .status = Status::fail,
             .message = fmt::format("a call without {} wrote to where an earlier call had it", name),
             .tensor = name,
             .memory = MemoryFinding{"inside", std::nullopt}});
      }
    }
  }

 private:
  const CallContext& context_;
  BoundCall full_;
  std::vector<std::string> names_;
  std::unique_ptr<Rig> rig_;
};

[[noreturn]] void end_with(const CallContext& context, const std::string& check, const std::string& message) {
  context.findings.fail(check, message);
  throw CaseEnded{};
}

void check_refusal(const CallContext& context, Rig& rig, const Answer& first) {
  context.findings.pass("acceptance", "refused: " + first.message);
  if (context.session.options.sanitizing) return;
  for (Trial& trial : guard_trials(context.session, rig)) {
    trial.poison = Poison::finite;
    // Overlapping tensors would themselves reach into the guard page.
    if (!context.bound.aliases.empty()) trial.placement = Placement::padded;
    if (!rig.run(trial).answer.refused()) {
      end_with(context, "acceptance", "the call was refused, but not in the run " + trial.description);
    }
    context.findings.pass("guard_pages");
  }
}

/// Returns whether the call was accepted.
bool check_answer(const CallContext& context, Rig& rig, const Answer& answer, Expect expect) {
  if (!answer.ok() && !answer.refused()) end_with(context, "launch", "the call failed: " + answer.message);
  if (answer.ok()) {
    if (context.bound.rejection) {
      end_with(context, "acceptance",
               "the call was accepted, but must be refused: " + *context.bound.rejection);
    }
    context.findings.pass("acceptance", "accepted");
    return true;
  }
  if (expect == Expect::accept && context.op().may_be_refused(context.call())) expect = Expect::may_reject;
  if (expect == Expect::accept ||
      (expect == Expect::may_reject && context.promises(CONFORMANCE_PROMISE_NO_OPTIONAL_REFUSAL))) {
    const bool unsupported = answer.status == CONFORMANCE_UNSUPPORTED;
    end_with(
        context, unsupported ? "support" : "acceptance",
        fmt::format("a valid call was {}: {}", unsupported ? "not supported" : "refused", answer.message));
  }
  check_refusal(context, rig, answer);
  return false;
}

}  // namespace

std::optional<CheckedCall> check_call(const CallContext& context, Expect expect) {
  const CheckOptions& options = context.session.options;
  const DType type = context.op().type_parameter(context.call()).value_or(DType::float32);
  if (is_kernel_float(type) && !takes_type(context.implementation, context.bound)) {
    end_with(context, "support",
             fmt::format("the implementation of {} lacks {}", context.implementation.id, name_of(type)));
  }

  CheckedCall checked;
  std::optional<std::int64_t> launches;
  const AbsentOutputs absent(context);
  {
    Rig rig(context.session, context.findings, context.implementation, context.bound);
    const Trial first = absent.watching() ? Trial{"absent_outputs", "without its optional outputs"}
                                          : Trial{"crash", "in padded buffers"};
    if (!check_answer(context, rig, rig.run(first).answer, expect)) return std::nullopt;
    checked.results = rig.copy_results();
    if (options.sanitizing) return checked;

    checked.judgement = judge(context.op(), context.call(), checked.results, options.grade, options.threads);
    for (const auto& [output, stats] : checked.judgement.outputs) {
      context.findings.record(values_check("values", output, stats, options.grade));
    }
    if (context.session.first_run_only) return checked;
    check_variations(context, rig, checked.results);
    launches = rig.count_launches();
  }
  check_rows_alone(context, checked.results);
  absent.record();
  check_chains(context, checked.results, launches);
  return checked;
}

}  // namespace conformance
