#pragma once

#include "harness/cli/options.hpp"

namespace conformance {

/// Runs those of `loaded` that the options select, writes the reports and returns the exit code.
int run_suite(Options options, std::vector<Case> loaded);

}  // namespace conformance
