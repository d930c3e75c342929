// For an implementation that takes whole programs, such as a graph runtime.
#pragma once

#include "harness/check/findings.hpp"
#include "harness/check/session.hpp"
#include "reference/program.hpp"

namespace conformance {

/// Runs the program with the implementation's optimiser off and on. What no later node reads is held to
/// bounds that are carried through every node, since the intermediates cannot be seen.
void check_whole_program(Session& session, Findings& findings, const Program& nodes, const Tensors& inputs,
                         const std::string& check);

}  // namespace conformance
