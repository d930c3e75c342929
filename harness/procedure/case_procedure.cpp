#include "harness/procedure/case_procedure.hpp"

#include <fmt/core.h>

#include "harness/execute/features.hpp"
#include "harness/procedure/blank_result.hpp"
#include "harness/procedure/call_procedure.hpp"
#include "harness/procedure/facts.hpp"

namespace conformance {
namespace {

/// Before any memory is spent on results that could not be judged.
void skip_if_too_wide(const CaseContext& context, const Tensors& inputs) {
  const Case& item = context.item;
  if (item.nodes.size() == 1 && item.expect != Expect::accept) return;
  Tensors scope;
  item.begin_step(0, inputs, context.settings.seed, scope);
  const ResolvedCall first = resolve_node(item.nodes.front(), scope);
  if (first.rejection) return;
  const std::int64_t widest = widest_judged_row(*first.op, first.call);
  if (widest > max_row_elements && !first.op->may_be_refused(first.call)) throw RowTooWide(widest);
}

void run_programs(CaseContext& context) {
  Tensors inputs = context.item.generate_inputs(context.settings.seed);
  skip_if_too_wide(context, inputs);
  // The small ones are made by the host, which needs no turn for that.
  for (auto& [name, tensor] : inputs) {
    if (context.worker.turn.is_shared() && tensor.memory != Memory::none && tensor.bytes() <= upload_piece)
      tensor = tensor.fetched();
  }
  context.worker.turn.take();
  context.worker.memory.make_resident(inputs);
  const std::optional<ProgramRun> first =
      run_program(context, context.item.nodes, inputs, context.item.expect);
  if (!first || first->refused) return;
  for (const auto& checker : context.checkers) {
    context.findings.enter("");
    checker->after_program(context, inputs, *first);
  }
}

/// What to expect of this implementation, given what it declares. Throws OutsideDomain.
Expect admit(const Case& item, const Node& node, const ConformanceOperator& op, ResolvedCall& resolved,
             Expect expect) {
  if (!resolved.strides.empty() && (op.promises & CONFORMANCE_PROMISE_STRIDED) == 0)
    throw OutsideDomain{"it does not make the promise strided"};
  const Features missing = missing_features(op, resolved);
  for (const std::string& feature : missing) {
    // Types can be seen and refused, so a case without the tag may offer them to any implementation.
    if (feature != mixed_precision || item.has_tag(mixed_precision))
      throw OutsideDomain{"it does not declare the feature " + feature};
  }
  if (expect != Expect::reject || resolved.rejection) return expect;
  if (missing.empty()) return Expect::accept;
  // To such an implementation every state is in T.
  for (const NodeOutput& output : node.outputs) {
    DType& dtype = resolved.call.outputs.at(output.parameter).dtype;
    if (!output.dtype && dtype == DType::float32) dtype = resolved.op->storage_type(resolved.call);
  }
  resolved.rejection = "float32 beside a 16-bit T needs the feature mixed_precision";
  return expect;
}

void note_writer(const ResolvedCall& resolved, ProgramRun& run) {
  const auto call = std::make_shared<const ResolvedCall>(resolved);
  for (const auto& [result, tensor] : resolved.destinations)
    run.writers.insert_or_assign(tensor, ProgramRun::Writer{call, result});
}

/// Empty if no call was judged, or one met no grade.
std::optional<Grade> tightest_grade(const CaseContext& context) {
  std::optional<Grade> tightest;
  for (const auto& [node, judgement] : context.judgements) {
    if (!judgement.tightest) return std::nullopt;
    tightest = std::max(tightest, judgement.tightest);
  }
  return tightest;
}

constexpr std::string_view zeros_in = "zeros in all of";

bool has_own_judge(const Case& item) { return own_judge_of(*find_operator(item.nodes.back().op)) != nullptr; }

/// Each output by itself, over all steps, so that a copied one cannot hide a computed one.
std::string weakness(const CaseContext& context) {
  if (context.item.weak_on_purpose) return {};
  std::map<std::pair<std::string, std::string>, OutputJudgement> totals;
  for (const auto& [node, judgement] : context.judgements) {
    for (const auto& [name, output] : judgement.outputs) {
      if (output.specified == 0) continue;
      OutputJudgement& total = totals[{node, name}];
      total.specified += output.specified;
      total.unjudged += output.unjudged;
      total.zeros_pass = total.zeros_pass && output.zeros_pass;
      total.zeros_are_right = total.zeros_are_right && output.zeros_are_right;
    }
  }
  std::string unconstrained;
  for (const auto& [key, total] : totals) {
    const std::string output = key.second + (key.first.empty() ? "" : " at node " + key.first);
    if (2 * total.unjudged > total.specified) {
      unconstrained = fmt::format("most elements of {} are unconstrained", output);
    } else if (total.zeros_pass && !total.zeros_are_right) {
      return fmt::format("{} {} would pass", zeros_in, output);
    }
  }
  if (!unconstrained.empty()) return unconstrained;
  const auto passes_zeros = [](const auto& entry) { return entry.second.zeros_pass; };
  return !totals.empty() && std::ranges::all_of(totals, passes_zeros) ? "all-zero outputs would pass" : "";
}

}  // namespace

std::optional<std::string> why_unrunnable(const Implementation& implementation, const Program& nodes) {
  for (const Node& node : nodes) {
    if (implementation.find(node.op) == nullptr) return implementation.why_lacking(node.op);
  }
  return std::nullopt;
}

std::optional<ProgramRun> run_program(CaseContext& context, const Program& nodes, const Tensors& inputs,
                                      Expect of_last) {
  const Case& item = context.item;
  const bool is_first = &nodes == &item.nodes;
  const std::string prefix = is_first ? "" : "compare/";
  ProgramRun run;
  for (std::int64_t step = 0; step < item.steps; ++step) {
    item.begin_step(step, inputs, context.settings.seed, run.scope);
    context.worker.memory.make_resident(run.scope);
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      context.findings.enter(prefix + nodes[i].label, item.steps > 1 ? std::optional(step) : std::nullopt);
      const Expect expect = i + 1 == nodes.size() ? of_last : Expect::accept;
      ResolvedCall resolved = resolve_node(nodes[i], run.scope);
      context.worker.memory.make_resident(resolved.call.inputs);
      check_expectation(resolved, expect == Expect::reject);
      if (!resolved.rejection) check_addresses(resolved);
      const ConformanceOperator& op = *context.worker.implementation.find(nodes[i].op);
      // Until this call has passed, it is the one that a failure is about.
      std::optional<CallFacts> earlier = std::exchange(context.facts, facts_of(resolved));
      const std::optional<Tensors> results =
          check_call({context, op, resolved, admit(item, nodes[i], op, resolved, expect),
                      is_first && step + 1 == item.steps ? std::optional(i) : std::nullopt});
      // Later nodes would only be shown wrong inputs.
      if (context.findings.any_failed()) return std::nullopt;
      if (earlier || nodes[i].op != item.op) context.facts = std::move(earlier);
      run.refused = !results;
      if (!results) return run;
      publish(resolved, *results, run.scope);
      if (item.comparison) note_writer(resolved, run);
    }
    if (step > 0) continue;
    context.findings.enter(prefix);
    for (const auto& checker : context.checkers) checker->after_first_step(context, nodes, inputs);
  }
  return run;
}

CaseOutcome check_case(WorkerResources& worker, const Case& item, const CaseSettings& settings,
                       const Checkers& checkers) {
  CaseOutcome outcome{blank_result(item)};
  CaseResult& result = outcome.result;
  if (const std::optional<std::string> obstacle = why_unrunnable(worker.implementation, item.nodes)) {
    result.message = *obstacle;
    return outcome;
  }
  CaseContext context{worker, item, settings, checkers};
  Findings& findings = context.findings;
  result.status = Status::pass;
  try {
    run_programs(context);
    if (!findings.any_failed()) result.weak = weakness(context);
    // A user's reference has no suite that shows its other cases to be strong.
    if (result.weak.starts_with(zeros_in) && has_own_judge(item)) {
      result.status = Status::skip;
      result.message = result.weak +
                       ", since the reference's own roundings move it that far. Check a smaller "
                       "part of the function, or give an example on which it is stable";
    }
  } catch (const CaseEnded& ended) {
    result.status = Status::fail;
    outcome.aftermath = ended.aftermath;
  } catch (const OutsideDomain& outside) {
    result.status = Status::skip;
    result.outside_domain = !findings.any_failed();
    if (result.outside_domain) result.message = outside.reason;
  } catch (const InvalidCase& error) {
    findings.fail("case", fmt::format("the case is at fault, not the implementation: {}", error.what()));
  } catch (const OutOfMemory& error) {
    result.status = Status::skip;
    result.message = fmt::format("the case does not fit in memory: {}", error.what());
  } catch (const std::bad_alloc&) {
    result.status = Status::skip;
    result.message = "the case does not fit in memory: the host's is exhausted";
  } catch (const DeviceFault& fault) {
    outcome.aftermath = Aftermath::faulted_between_runs;
    findings.fail("crash", fmt::format("{}, after {}", fault.what(), worker.heartbeat.activity));
  }
  findings.enter("");
  for (const auto& checker : checkers) checker->finish_case(context);
  if (findings.any_failed()) result.status = Status::fail;
  const std::optional<Grade> tightest = tightest_grade(context);
  if (tightest && result.status != Status::skip) result.precision = name_of(*tightest);
  if (!result.outside_domain) result.checks = findings.checks();
  result.facts = context.facts;
  return outcome;
}

}  // namespace conformance
