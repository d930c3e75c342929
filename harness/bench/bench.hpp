// --bench: times cases in CUDA graphs, beside yardsticks measured in the same run.
#pragma once

#include "harness/case/case.hpp"
#include "harness/workers/worker_options.hpp"

namespace conformance {

int run_benchmarks(const WorkerOptions& options, const std::vector<Case>& cases);

}  // namespace conformance
