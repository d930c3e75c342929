// Reruns cases under compute-sanitizer, which sees what guard pages cannot: races, and accesses within a
// granule.
#pragma once

#include <functional>
#include <span>

#include "harness/case/case.hpp"
#include "harness/workers/worker_options.hpp"
#include "reports/result.hpp"

namespace conformance {

/// Runs cases together under one tool. Returns what it found, or nothing if they are clean.
using SanitizerRun =
    std::function<std::optional<std::string>(const std::string& tool, std::span<const std::size_t> indices)>;

/// Throws UsageError if compute-sanitizer cannot be used here.
SanitizerRun make_sanitizer_run(const WorkerOptions& options, const std::vector<Case>& cases);

/// Adds a check per tool to each result at `indices`. A batch with findings is halved until each has its
/// case.
void sanitize(const SanitizerRun& run, std::span<const std::size_t> indices, int jobs,
              std::vector<CaseResult>& results);

}  // namespace conformance
