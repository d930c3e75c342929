// Runs an accepted call under other conditions, and compares each result with that of its first run.
#pragma once

#include "harness/check/call_context.hpp"

namespace conformance {

/// Repeats, poisons, schedules, alignments, guard pages, in place, late inputs and graphs.
void check_variations(const CallContext& context, Rig& rig, const Tensors& baseline);

/// The first, a middle and the last row, each as a call of its own.
void check_rows_alone(const CallContext& context, const Tensors& baseline);

/// Shows whether a call keeps to its stream.
Trial late_inputs_trial();

/// Each tensor against a guard page at its end, then at its start.
std::vector<Trial> guard_trials(const Session& session, const Rig& rig);

}  // namespace conformance
