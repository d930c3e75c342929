#include "harness/procedure/call_procedure.hpp"

#include "harness/procedure/checker.hpp"

namespace conformance {
namespace {

void start_judging(AcceptedCall& accepted) {
  const bool overlapped = accepted.in_case.overlaps_work();
  accepted.judgement = std::async(overlapped ? std::launch::async : std::launch::deferred, [&] {
    return judge(accepted.op(), accepted.call(), accepted.baseline, accepted.grade(),
                 accepted.worker().threads);
  });
  if (!overlapped) accepted.judgement.get();
}

void finish(AcceptedCall& accepted) {
  for (const auto& checker : accepted.in_case.checkers) checker->finish_call(accepted);
  accepted.in_case.judgements.emplace(accepted.findings().node(), accepted.judgement.get());
}

void run_further(AcceptedCall& accepted) {
  try {
    for (const auto& checker : accepted.in_case.checkers) checker->after_acceptance(accepted);
  } catch (...) {
    try {
      finish(accepted);
    } catch (const DeviceFault&) {
      // The fault has cut the judging short, so the case must be run again with no overlap.
      throw CaseEnded{Aftermath::faulted_somewhere};
    }
    throw;
  }
}

}  // namespace

Observations run_checked(CaseContext& context, GuardedRunner& runner, const RunConditions& conditions,
                         const Tensors& baseline) {
  Observations seen = runner.run(conditions, baseline);
  for (const auto& checker : context.checkers) checker->after_run(context, runner, conditions, seen);
  return seen;
}

std::optional<Tensors> check_call(const CallContext& context) {
  CaseContext& in_case = context.in_case;
  RunConditions first_run{.check = "crash", .description = "in padded buffers", .is_thorough = true};
  for (const auto& checker : in_case.checkers) checker->before_call(context, first_run);
  std::unique_ptr<GuardedRunner> runner = context.new_runner();
  const Answer answer = run_checked(in_case, *runner, first_run).answer;
  for (const auto& checker : in_case.checkers) checker->after_first_answer(context, answer);
  if (!answer.ok()) {
    for (const auto& checker : in_case.checkers) checker->after_refusal(context, *runner);
    return std::nullopt;
  }

  Tensors baseline = runner->copy_results();
  AcceptedCall accepted{context, std::move(runner), std::move(baseline)};
  start_judging(accepted);
  if (!in_case.first_run_only()) run_further(accepted);
  finish(accepted);
  if (!in_case.first_run_only() && in_case.findings.any_failed()) {
    for (const auto& checker : in_case.checkers) checker->after_failure(accepted);
  }
  return accepted.baseline;
}

}  // namespace conformance
