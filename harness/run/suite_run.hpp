#pragma once

#include "harness/run/known_failures.hpp"
#include "harness/run/options.hpp"

namespace conformance {

/// Runs the cases, writes the reports and returns the exit code.
int run_suite(Options options, const std::vector<Case>& cases, const KnownFailures& known);

}  // namespace conformance
