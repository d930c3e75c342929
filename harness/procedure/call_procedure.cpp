#include "harness/procedure/call_procedure.hpp"

#include <fmt/core.h>

#include "harness/procedure/checker.hpp"
#include "harness/support/parallel.hpp"

namespace conformance {
namespace {

/// The case is then run again with no batch, which places the fault.
template <class Step>
auto in_batch(CaseContext& context, Step step) {
  try {
    return step();
  } catch (const DeviceFault& fault) {
    context.findings.fail(
        "crash", fmt::format("{}, in or before {}", fault.what(), context.worker.heartbeat.activity));
    throw CaseEnded{Aftermath::faulted_somewhere};
  }
}

void start_judging(AcceptedCall& accepted) {
  const bool overlapped = accepted.in_case.overlaps_work();
  if (const OwnJudge* const own = own_judge_of(accepted.op())) {
    accepted.judgement =
        std::async(std::launch::deferred,
                   own->begin_judging(accepted.call(), accepted.baseline, accepted.grade(), overlapped));
    return;
  }
  const auto task = std::make_shared<std::packaged_task<Judgement()>>([&] {
    return judge(accepted.op(), accepted.call(), accepted.baseline, accepted.grade(),
                 accepted.worker().threads);
  });
  accepted.judgement = task->get_future();
  // `finish` waits for it, however the call ends.
  if (overlapped) return run_in_background([task] { (*task)(); });
  (*task)();
  accepted.judgement.get();
}

void finish(AcceptedCall& accepted) {
  // After a case's last call there is seldom another run, which would have to wait for the turn to come back.
  const bool is_last = accepted.final_node == accepted.in_case.item.nodes.size() - 1;
  const std::chrono::microseconds worth_a_turn{is_last ? 0 : 500};
  if (accepted.judgement.wait_for(worth_a_turn) == std::future_status::timeout)
    accepted.worker().without_turn([&] { accepted.judgement.wait(); });
  for (const auto& checker : accepted.in_case.checkers) checker->finish_call(accepted);
  accepted.in_case.judgements.emplace(accepted.findings().node(), accepted.judgement.get());
}

void run_further(AcceptedCall& accepted) {
  try {
    for (const auto& checker : accepted.in_case.checkers) checker->after_acceptance(accepted);
    finish_batch(accepted.in_case);
    accepted.batches_runs = false;  // Nothing would finish a later batch.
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

Answer launch_batch(CaseContext& context) {
  return in_batch(context, [&] { return context.batch.launch(); });
}

void finish_batch(CaseContext& context) {
  if (context.batch.empty()) return;
  for (const RunBatch::Run& run : in_batch(context, [&] { return context.batch.finish(); })) {
    for (const auto& checker : context.checkers)
      checker->after_run(context, *run.runner, run.conditions, run.seen);
    if (run.then) run.then(run.seen);
  }
}

Observations run_checked(CaseContext& context, GuardedRunner& runner, const RunConditions& conditions,
                         const Tensors& baseline) {
  finish_batch(context);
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
