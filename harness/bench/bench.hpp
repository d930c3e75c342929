// --bench: times cases in CUDA graphs, beside yardsticks measured in the same run.
#pragma once

#include "harness/run/options.hpp"

namespace conformance {

int run_benchmarks(const Options& options, const std::vector<Case>& cases);

}  // namespace conformance
