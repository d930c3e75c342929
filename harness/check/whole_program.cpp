// An implementation that has an optimiser also runs programs and exported chains as a whole, with it off and
// on.
#include <fmt/core.h>

#include "harness/check/table.hpp"
#include "harness/execute/bit_comparison.hpp"
#include "harness/procedure/call_procedure.hpp"
#include "harness/values/program_bounds.hpp"
#include "harness/values/tally.hpp"
#include "harness/values/value_findings.hpp"

namespace conformance {
namespace {

/// Stands in for an operator, so that a program runs in the same guarded buffers as a call.
class AnyProgram final : public Operator {
 public:
  AnyProgram() : Operator({.id = "the program", .inputs = {}, .outputs = {}}) {}
  TensorSpec output_spec(const Call& call, const std::string& output) const override {
    return call.outputs.at(output);
  }
  void evaluate(const Call& /*call*/, Evaluation& /*evaluation*/) const override {}

 private:
  void check_rules(const Call& /*call*/) const override {}
};

/// Returns whether they passed.
bool judge_results(Findings& findings, const std::string& check, const ProgramBounds& bounds,
                   const Tensors& results, Grade grade, const std::string& how) {
  for (const auto& [name, expectation] : bounds.expectations) {
    const Tensor& result = results.at(name);
    const Tally found = tally(expectation, result.dtype, result.read(0, result.size()));
    if (found.stats.failed == 0) continue;
    Check failure = values_check(check, name, found.finished(result), grade);
    failure.message += ", " + how;
    findings.record(std::move(failure));
    return false;
  }
  return true;
}

void check_whole_program(CaseContext& context, const Program& nodes, const Tensors& inputs,
                         const std::string& check) {
  if (!context.worker.implementation.programs || context.under_sanitizer()) return;
  Grade grade = context.settings.grades.usual();
  for (const Node& node : nodes) {
    if (context.worker.implementation.find(node.op) != nullptr)
      grade = std::max(grade, context.grade_of(node.op));
  }
  const ProgramBounds bounds = bound_program(nodes, inputs, grade);
  if (!bounds.obstacle.empty()) return context.findings.not_checked(check, bounds.obstacle);

  static const AnyProgram any_program;
  ResolvedCall resolved{&any_program, bounds.call};
  context.worker.memory.make_resident(resolved.call.inputs);
  std::array<Tensors, 2> results;
  std::string changes;
  for (const int optimise : {0, 1}) {
    const std::string how = fmt::format("as a whole with optimisation {}", optimise == 1 ? "on" : "off");
    resolved.call.attributes["optimise"] = optimise;
    GuardedRunner runner(context.worker, *context.worker.implementation.programs, resolved);
    const Answer answer = run_checked(context, runner, {check, how}).answer;
    if (optimise == 0 && answer.refused()) {
      return context.findings.not_checked(check, "it was refused: " + answer.message);
    }
    if (!answer.ok())
      return context.findings.fail(check, fmt::format("the run {} failed: {}", how, answer.message));
    changes = answer.message;
    results.at(optimise) = runner.copy_results();
    if (!judge_results(context.findings, check, bounds, results.at(optimise), grade,
                       changes.empty() ? how : fmt::format("{} ({})", how, changes))) {
      return;
    }
  }

  const Identity identity = compare_bits(context.worker, results[0], results[1]);
  const bool all_bounded = bounds.expectations.size() == bounds.call.outputs.size();
  const std::string message = fmt::format("optimisation on against off: {}; {}{}", describe(identity),
                                          changes.empty() ? "nothing was fused" : changes,
                                          all_bounded ? "" : "; not every result has bounds");
  Check outcome{.name = check,
                .status = all_bounded ? Status::pass : Status::skip,
                .message = message,
                .identity = identity};
  if (!changes.empty()) {
    outcome.fusion = {"the optimiser's own: " + changes, "preserves",
                      identity.differing == 0 ? "identical"
                      : all_bounded           ? "preserves"
                                              : "not checked"};
  }
  context.findings.record(std::move(outcome));
}

class WholeProgram final : public Checker {
 public:
  void after_acceptance(AcceptedCall& accepted) override {
    if (!accepted.worker().implementation.programs) return;
    for (const Chain& chain : accepted.op().chains(accepted.call())) {
      if (chain.kind == Chain::Kind::exported)
        check_whole_program(accepted.in_case, chain.nodes, accepted.call().inputs, "optimised_chain");
    }
  }

  void after_first_step(CaseContext& context, const Program& nodes, const Tensors& inputs) override {
    if (nodes.size() < 2) return;
    Tensors initial;
    context.item.begin_step(0, inputs, context.settings.seed, initial);
    check_whole_program(context, nodes, initial, "whole_program");
  }
};

}  // namespace

std::unique_ptr<Checker> checks::whole_program() { return std::make_unique<WholeProgram>(); }

}  // namespace conformance
