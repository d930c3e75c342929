#include "harness/procedure/variation.hpp"

#include <fmt/core.h>

#include "harness/execute/bit_comparison.hpp"
#include "harness/procedure/call_procedure.hpp"
#include "harness/values/value_findings.hpp"

namespace conformance {
namespace {

bool is_all(const std::string& bits, Poison poison) {
  const std::string byte = fmt::format("{:02X}", static_cast<int>(poison));
  std::string filled = "0x";
  while (filled.size() < bits.size()) filled += byte;
  return bits == filled;
}

/// Where bits may differ from the first run's, they must still be right.
void judge_difference(const AcceptedCall& accepted, Check& check) {
  // That would only repeat what is known already.
  if (accepted.judgement.get().any_failed()) {
    check.status = Status::skip;
    return;
  }
  const Grade grade = accepted.grade();
  for (const auto& [output, judged] :
       judge(accepted.op(), accepted.call(), accepted.runner->results(), grade, accepted.worker().threads)
           .outputs) {
    if (!judged.failed()) continue;
    const Check cause = deciding_check(output, judged, grade);
    check.status = Status::fail;
    check.message += "; " + cause.message;
    check.tensor = output;
    check.errors = judged.checks.empty() ? judged.stats : cause.errors;
    return;
  }
  check.message += ", within their bounds";
}

Variation judge_variation(const AcceptedCall& accepted, const RunConditions& conditions, OtherBits other_bits,
                          const Observations& seen) {
  if (!seen.answer.ok()) {
    return {{conditions.check, accepted.in_case.is_outside_domain(seen.answer) ? Status::skip : Status::fail,
             fmt::format("the run {} was not answered: {}", conditions.description, seen.answer.message)},
            seen};
  }
  Identity identity;
  for (const auto& [name, tensor] : accepted.baseline) identity.elements += tensor.size();
  if (seen.differs) identity = compare_bits(accepted.worker(), accepted.baseline, accepted.runner->results());
  Check check{.name = conditions.check, .message = describe(identity), .identity = identity};
  if (const std::optional<Difference>& first = identity.difference) {
    check.tensor = first->tensor;
    check.message += " in the run " + conditions.description;
    const bool unwritten =
        is_all(first->first_bits, Poison::nan) && is_all(first->second_bits, Poison::finite);
    if (unwritten) check.message += fmt::format("; {} is not fully written", first->tensor);
    if (accepted.in_case.settings.nondeterministic) other_bits = OtherBits::must_be_within_bounds;
    // Once repeats disagree, every other run will too, and that says nothing about its own conditions.
    if (unwritten || (other_bits == OtherBits::fail && !accepted.findings().failed("repeat"))) {
      check.status = Status::fail;
    } else {
      judge_difference(accepted, check);
    }
  }
  return {std::move(check), seen};
}

struct OtherCall {
  OtherCall(const AcceptedCall& origin, std::optional<ResolvedCall> call, Tensors baseline)
      : resolved(std::move(call)),
        accepted{{origin.in_case, origin.implementation, resolved ? *resolved : origin.resolved},
                 nullptr,
                 std::move(baseline),
                 origin.judgement,
                 origin.trusts_stream} {
    accepted.runner = accepted.new_runner();
  }

  std::optional<ResolvedCall> resolved;
  AcceptedCall accepted;
};

}  // namespace

Variation try_variation(AcceptedCall& accepted, RunConditions conditions, OtherBits other_bits) {
  conditions.trusts_stream = accepted.trusts_stream;
  return judge_variation(accepted, conditions, other_bits,
                         run_checked(accepted.in_case, *accepted.runner, conditions, accepted.baseline));
}

void check_other_call(AcceptedCall& accepted, std::optional<ResolvedCall> resolved, Tensors baseline,
                      RunConditions conditions, OtherBits other_bits,
                      std::function<void(const Variation&)> then) {
  if (!then) then = [&findings = accepted.findings()](const Variation& run) { findings.record(run.finding); };
  const auto other = std::make_shared<OtherCall>(accepted, std::move(resolved), std::move(baseline));
  if (!accepted.batches_runs) return then(try_variation(other->accepted, std::move(conditions), other_bits));
  accepted.in_case.batch.add(
      {{other, other->accepted.runner.get()},
       conditions,
       &other->accepted.baseline,
       [other, conditions, other_bits, then = std::move(then)](const Observations& seen) {
         then(judge_variation(other->accepted, conditions, other_bits, seen));
       }});
  // On a GPU each takes 2 MiB. More than the pool keeps between cases would be mapped again for every case.
  constexpr std::size_t most_buffers = 96;
  const std::size_t buffers = accepted.call().inputs.size() + accepted.baseline.size();
  if (accepted.in_case.batch.size() * buffers >= most_buffers) finish_batch(accepted.in_case);
}

void check_variation(AcceptedCall& accepted, RunConditions conditions, OtherBits other_bits) {
  const bool is_plain = conditions.delivery == Delivery::direct && conditions.poison == Poison::nan &&
                        conditions.schedule == 0 && !conditions.rounds_otherwise;
  if (accepted.batches_runs && is_plain)
    return check_other_call(accepted, std::nullopt, accepted.baseline, std::move(conditions), other_bits);
  const Variation run = try_variation(accepted, std::move(conditions), other_bits);
  accepted.findings().record(run.finding);
}

void check_late_variation(AcceptedCall& accepted, const RunConditions& conditions) {
  Findings& findings = accepted.findings();
  if (findings.failed("stream_order"))
    return findings.not_checked(conditions.check, "its result would only repeat an earlier failure");
  const auto says_nothing = [](const Variation& run) {
    return run.finding.status == Status::pass && !run.seen.inputs_came_late;
  };
  Variation run = try_variation(accepted, conditions);
  RunConditions patient = conditions;
  patient.is_patient = true;
  // The stall may have run out only because the host was busy with something else.
  if (says_nothing(run) && accepted.worker().backend().is_gpu() && !accepted.waits_for_stream)
    run = try_variation(accepted, patient);
  accepted.waits_for_stream = says_nothing(run);
  if (says_nothing(run))
    return findings.not_checked(conditions.check,
                                "the call waits for its stream, so its inputs cannot come late");
  findings.record(run.finding);
}

}  // namespace conformance
