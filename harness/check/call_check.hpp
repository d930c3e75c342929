// Everything that is checked of one call.
#pragma once

#include "harness/case/case.hpp"
#include "harness/check/call_context.hpp"
#include "harness/check/judge.hpp"

namespace conformance {

struct CheckedCall {
  Tensors results;
  Judgement judgement;
};

/// Empty when the call was rightly refused. Throws CaseEnded when it gave no results otherwise.
std::optional<CheckedCall> check_call(const CallContext& context, Expect expect);

}  // namespace conformance
