// Runs a case's programs step by step and node by node. Each node is judged from the inputs that the device
// really gave it, so a failure names the first node that went wrong and errors never add up.
#pragma once

#include "harness/case/case.hpp"
#include "harness/check/session.hpp"
#include "reports/result.hpp"

namespace conformance {

CaseResult check_case(Session& session, const Case& item);

/// A result that says only which case it is.
CaseResult blank_result(const Case& item);

}  // namespace conformance
