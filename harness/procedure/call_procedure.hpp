// The order in which one call is run and checked.
#pragma once

#include "harness/procedure/context.hpp"

namespace conformance {

/// Runs once, and lets every check see the observations. Throws CaseEnded after a fault.
Observations run_checked(CaseContext& context, GuardedRunner& runner, const RunConditions& conditions,
                         const Tensors& baseline = {});

/// Returns the results, or nothing if the call was rightly refused. Throws CaseEnded if it gave none
/// otherwise.
std::optional<Tensors> check_call(const CallContext& context);

/// Returns the last call's answer.
Answer launch_batch(CaseContext& context);
/// Shows each of its runs to the checks, and then to its owner. A run by itself does this first.
void finish_batch(CaseContext& context);

}  // namespace conformance
