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

}  // namespace conformance
