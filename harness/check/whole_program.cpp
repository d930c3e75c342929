#include "harness/check/whole_program.hpp"

#include <fmt/core.h>

#include "harness/check/identity.hpp"
#include "harness/check/judge.hpp"
#include "harness/check/program_bounds.hpp"
#include "harness/check/rig.hpp"
#include "harness/check/verdict.hpp"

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

}  // namespace

void check_whole_program(Session& session, Findings& findings, const Program& nodes, const Tensors& inputs,
                         const std::string& check) {
  if (!session.implementation.programs || session.options.sanitizing) return;
  const ProgramBounds bounds = bound_program(nodes, inputs, session.options.grade);
  if (!bounds.obstacle.empty()) return findings.not_checked(check, bounds.obstacle);

  static const AnyProgram any_program;
  BoundCall bound{&any_program, bounds.call};
  session.memory.make_resident(bound.call.inputs);
  std::array<Tensors, 2> results;
  std::string changes;
  for (const int optimise : {0, 1}) {
    const std::string how = fmt::format("as a whole with optimisation {}", optimise == 1 ? "on" : "off");
    bound.call.attributes["optimise"] = optimise;
    Rig rig(session, findings, *session.implementation.programs, bound);
    const Answer answer = rig.run({check, how}).answer;
    if (optimise == 0 && answer.refused()) {
      return findings.not_checked(check, "it was refused: " + answer.message);
    }
    if (!answer.ok()) return findings.fail(check, fmt::format("the run {} failed: {}", how, answer.message));
    changes = answer.message;
    results.at(optimise) = rig.copy_results();
    if (!judge_results(findings, check, bounds, results.at(optimise), session.options.grade,
                       changes.empty() ? how : fmt::format("{} ({})", how, changes))) {
      return;
    }
  }

  const Identity identity = compare_bits(session, results[0], results[1]);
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
  findings.record(std::move(outcome));
}

}  // namespace conformance
