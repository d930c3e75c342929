// What sets one call apart from others, for telling failures by their cause.
#pragma once

#include "harness/case/case.hpp"
#include "harness/case/resolved_call.hpp"
#include "reports/result.hpp"

namespace conformance {

CallFacts facts_of(const ResolvedCall& resolved);

/// Of the case's first call, without running anything.
CallFacts facts_of(const Case& item, std::uint64_t seed);

}  // namespace conformance
