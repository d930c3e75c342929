#include "harness/check/call_check.hpp"

#include <fmt/core.h>

#include <future>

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

/// Judges the first run's results, on a GPU while the other runs go on.
class ValuesCheck {
 public:
  ValuesCheck(const CallContext& context, CheckedCall& checked)
      : context_(context), checked_(checked), place_(context.findings.checks().size()) {
    const Session& session = context.session;
    const bool overlapped = session.overlaps_work() && !session.first_run_only;
    judgement_ = std::async(overlapped ? std::launch::async : std::launch::deferred, [&] {
      return judge(context.op(), context.call(), checked.results, session.options.grade,
                   session.options.threads);
    });
    if (!overlapped) await();
  }

  void await() {
    if (!judgement_.valid()) return;
    checked_.judgement = judgement_.get();
    for (const auto& [output, stats] : checked_.judgement.outputs) {
      place_ = context_.findings.record_at(
          place_, values_check("values", output, stats, context_.session.options.grade));
    }
  }

  /// A later run's fault may have cut the judging short. The case is then run again, a step at a time.
  void salvage() {
    try {
      await();
    } catch (const DeviceFault&) {
      context_.session.wants_locating = true;
    }
  }

 private:
  const CallContext& context_;
  CheckedCall& checked_;
  std::size_t place_;
  std::future<Judgement> judgement_;
};

void learn_stream_habit(const CallContext& context, const Tensors& results) {
  if (!has_elements(results)) return;
  std::optional<bool>& keeps = context.session.habits[context.implementation.id].keeps_to_its_stream;
  keeps = keeps != false && !context.findings.any_failed();
}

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
  const DType type = context.op().storage_type(context.call());
  if (is_kernel_float(type) && !takes_type(context.implementation, context.bound)) {
    end_with(context, "support",
             fmt::format("the implementation of {} lacks {}", context.implementation.id, name_of(type)));
  }

  const AbsentOutputs absent(context);
  auto rig = std::make_unique<Rig>(context.session, context.findings, context.implementation, context.bound);
  Trial first = absent.watching() ? Trial{"absent_outputs", "without its optional outputs"}
                                  : Trial{"crash", "in padded buffers"};
  first.watches_host = true;
  if (!check_answer(context, *rig, rig->run(first).answer, expect)) return std::nullopt;
  CheckedCall checked;
  checked.results = rig->copy_results();

  ValuesCheck values(context, checked);
  if (context.session.first_run_only) return checked;
  CallContext meanwhile = context;
  meanwhile.await_values = [&] { values.await(); };
  try {
    check_variations(meanwhile, *rig, checked.results);
    const std::optional<std::int64_t> launches = rig->count_launches();
    rig.reset();
    check_rows_alone(meanwhile, checked.results);
    absent.record();
    check_chains(meanwhile, checked.results, launches);
  } catch (...) {
    values.salvage();
    throw;
  }
  values.await();
  learn_stream_habit(context, checked.results);
  return checked;
}

}  // namespace conformance
