#include "harness/check/variations.hpp"

#include <fmt/core.h>

#include <set>

#include "harness/check/identity.hpp"
#include "harness/check/judge.hpp"

namespace conformance {
namespace {

bool is_all(const std::string& bits, Poison poison) {
  const std::string byte = fmt::format("{:02X}", static_cast<int>(poison));
  std::string filled = "0x";
  while (filled.size() < bits.size()) filled += byte;
  return bits == filled;
}

/// Where bits may differ from the first run's, they must still be right.
void judge_difference(const CallContext& context, const Tensors& results, Check& check) {
  context.await_values();
  // That would only repeat what is known already.
  if (context.findings.failed("values")) {
    check.status = Status::skip;
    return;
  }
  const CheckOptions& options = context.session.options;
  for (const auto& [output, stats] :
       judge(context.op(), context.call(), results, options.grade, options.threads).outputs) {
    if (stats.failed == 0) continue;
    check.status = Status::fail;
    check.message += "; " + values_check(check.name, output, stats, options.grade).message;
    check.tensor = output;
    check.errors = stats;
    return;
  }
  check.message += ", within their bounds";
}

/// Runs a trial and records it. `must_match` says whether other bits are a failure in themselves.
void vary(const CallContext& context, Rig& rig, const Trial& trial, const Tensors& baseline,
          bool must_match) {
  Outcome outcome = rig.run(trial, baseline);
  // The host may only have been busy with something else.
  if (!outcome.stall_held && outcome.answer.ok() && !outcome.differs &&
      context.session.runtime().runs_by_itself())
    outcome = rig.run(trial, baseline);
  if (!outcome.answer.ok()) {
    return context.findings.fail(trial.check, fmt::format("the run {} was not answered: {}",
                                                          trial.description, outcome.answer.message));
  }
  Identity identity;
  for (const auto& [name, tensor] : baseline) identity.elements += tensor.size();
  if (outcome.differs) identity = compare_bits(context.session, baseline, rig.results());
  Check check{.name = trial.check, .message = describe(identity), .identity = identity};
  if (const std::optional<Difference>& first = identity.difference) {
    check.tensor = first->tensor;
    check.message += " in the run " + trial.description;
    const bool unwritten =
        is_all(first->first_bits, Poison::nan) && is_all(first->second_bits, Poison::finite);
    if (unwritten) check.message += fmt::format("; {} is not fully written", first->tensor);
    // Once repeats disagree, every other run will too, and that says nothing about its own conditions.
    if (unwritten || (must_match && !context.findings.failed("repeat"))) {
      check.status = Status::fail;
    } else {
      judge_difference(context, rig.results(), check);
    }
  }
  if (!outcome.stall_held && check.status == Status::pass) {
    return context.findings.not_checked(trial.check,
                                        "the call waits for its stream, so its inputs cannot come late");
  }
  context.findings.record(std::move(check));
}

void check_in_place(const CallContext& context, Rig& rig, const Tensors& baseline,
                    const OutputParameter& output, const std::string& input) {
  const Call& call = context.call();
  if (!context.bound.aliases.empty() || output.keeps_input_when_shared ||
      !context.op().allows_in_place(call) || !call.wants(output.name) || !call.has(input) ||
      call.input(input).memory != Memory::device ||
      call.input(input).spec() != call.outputs.at(output.name)) {
    return;
  }
  if (!output.in_place_required && !context.promises(CONFORMANCE_PROMISE_IN_PLACE)) {
    return context.findings.not_checked("in_place", "the implementation does not promise it");
  }
  if (context.findings.failed("schedule") || context.findings.failed("outputs_written")) {
    return context.findings.not_checked("in_place", "its result would only repeat an earlier failure");
  }
  Trial trial{.check = "in_place",
              .description = fmt::format("with {} in the buffer of {}", output.name, input),
              .aliases = {{output.name, {input}}}};
  // Both directions, since either one hides half of the ways to overwrite an input too early.
  for (; trial.schedule < std::min(context.session.runtime().schedule_count(), 2); ++trial.schedule) {
    vary(context, rig, trial, baseline, true);
  }
}

}  // namespace

Trial late_inputs_trial() {
  return {.check = "stream_order",
          .description = "whose inputs arrive late on its stream",
          .delivery = Delivery::late_inputs};
}

std::vector<Trial> guard_trials(const Session& session, const Rig& rig) {
  std::vector<Trial> trials;
  // Flush against its end, such a tensor is misaligned, and a kernel then leaves its vector path.
  const bool ragged = std::ranges::any_of(
      rig.slots(), [](const Slot& slot) { return slot.bytes() % Slot::vector_bytes != 0; });
  for (const auto& [placement, side] : {std::pair{Placement::against_end, "at the end"},
                                        {Placement::aligned_against_end, "just past the end"},
                                        {Placement::against_start, "at the start"}}) {
    if (placement == Placement::aligned_against_end && !ragged) continue;
    for (const Slot& slot : rig.slots()) {
      if (!session.locating || !slot.region) continue;
      trials.push_back(
          {"guard_pages", fmt::format("with a guard page {} of {}", side, slot.name), placement, slot.name});
    }
    trials.push_back({"guard_pages", fmt::format("with a guard page {} of every tensor", side), placement});
  }
  return trials;
}

void check_variations(const CallContext& context, Rig& rig, const Tensors& baseline) {
  const bool anywhere = context.promises(CONFORMANCE_PROMISE_ALIGNMENT_INVARIANT);
  vary(context, rig, {"repeat", "that repeats the first"}, baseline, true);
  vary(context, rig,
       {.check = "outputs_written",
        .description = "with another poison in outputs, workspace and shared memory",
        .poison = Poison::finite},
       baseline, true);
  for (int schedule = 1; schedule < context.session.runtime().schedule_count(); ++schedule) {
    const char* order = schedule == 1 ? "with blocks and threads in descending order"
                                      : "with blocks and threads in scattered order";
    vary(context, rig, {.check = "schedule", .description = order, .schedule = schedule}, baseline, true);
  }
  for (const Slot& slot : rig.slots()) {
    if (slot.role == Slot::Role::workspace || slot.bytes() == 0 || !slot.region) continue;
    vary(context, rig,
         {"alignment", fmt::format("with {} aligned to {} bytes only", slot.name, slot.alignment),
          Placement::misaligned, slot.name},
         baseline, anywhere);
  }
  for (const Trial& trial : guard_trials(context.session, rig)) vary(context, rig, trial, baseline, anywhere);
  for (const OutputParameter& output : context.op().signature().outputs) {
    for (const std::string& input : output.in_place_over) {
      check_in_place(context, rig, baseline, output, input);
    }
  }
  if (!context.session.runtime().has_streams()) return;
  vary(context, rig, late_inputs_trial(), baseline, true);
  if (context.promises(CONFORMANCE_PROMISE_GRAPH_CAPTURE)) {
    vary(context, rig,
         {.check = "graph_replay",
          .description = "that replays a graph on fresh inputs",
          .delivery = Delivery::graph},
         baseline, true);
  } else {
    context.findings.not_checked("graph_replay", "the implementation does not promise it");
  }
}

void check_rows_alone(const CallContext& context, const Tensors& baseline) {
  const RowSplit split = context.op().rows(context.call());
  if (split.rows < 2) return;
  for (const std::int64_t row : std::set<std::int64_t>{0, split.rows / 2, split.rows - 1}) {
    BoundCall alone{context.bound.op, split.slice(context.call(), row, 1), context.bound.aliases};
    Tensors in_batch = split.slice(baseline, row, 1);
    context.session.memory.make_resident(alone.call.inputs);
    context.session.memory.make_resident(in_batch);
    Rig rig(context.session, context.findings, context.implementation, alone);
    vary({context.session, context.findings, context.implementation, alone, context.await_values}, rig,
         {"row_alone", fmt::format("of row {} alone", row)}, in_batch,
         context.promises(CONFORMANCE_PROMISE_BATCH_INVARIANT));
  }
}

}  // namespace conformance
