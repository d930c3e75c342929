// The process that fills, runs and checks cases. It lives until the implementation faults, crashes or hangs.
#pragma once

#include <filesystem>

#include "harness/execute/worker_resources.hpp"
#include "harness/workers/worker_options.hpp"
#include "reports/result.hpp"

namespace conformance {

/// Makes this process end with the thread that started it, and tunes its allocator.
void prepare_worker_process();
RunInfo describe_worker(const WorkerResources& worker, const GradeChoice& grades);

int serve_as_worker(const WorkerOptions& options, const WorkerRole& role);

/// Runs each case of a file of requests once, for compute-sanitizer to watch. Removes the file if all pass,
/// which an exit code of 0 alone would not show.
int run_sanitizer_batch(const WorkerOptions& options, const std::filesystem::path& requests);

}  // namespace conformance
