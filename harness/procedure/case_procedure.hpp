// Runs a case's programs step by step and node by node. Each node is judged from the inputs that the device
// really gave it, so a failure names the first node that went wrong and errors never add up.
#pragma once

#include "harness/procedure/checker.hpp"

namespace conformance {

struct CaseOutcome {
  CaseResult result;
  Aftermath aftermath = Aftermath::usable;
};

/// `checkers` must be new.
CaseOutcome check_case(WorkerResources& worker, const Case& item, const CaseSettings& settings,
                       const Checkers& checkers);

/// Runs the case's first or second program, and checks each call. Empty if one of them failed.
std::optional<ProgramRun> run_program(CaseContext& context, const Program& nodes, const Tensors& inputs,
                                      Expect of_last);

/// Why the implementation cannot run the program, if it lacks an operator.
std::optional<std::string> why_unrunnable(const Implementation& implementation, const Program& nodes);

}  // namespace conformance
