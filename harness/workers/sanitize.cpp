#include "harness/workers/sanitize.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <mutex>
#include <thread>

#include "device/runtime/backends.hpp"
#include "harness/support/log.hpp"
#include "harness/support/parallel.hpp"
#include "harness/support/usage_error.hpp"
#include "harness/workers/protocol.hpp"

namespace conformance {
namespace {

constexpr std::array<const char*, 3> tools{"memcheck", "racecheck", "synccheck"};

std::optional<std::string> run_tool(const WorkerOptions& options, const std::vector<Case>& cases,
                                    const std::string& tool, std::span<const std::size_t> indices) {
  const TemporaryFolder folder;
  const std::string batch = folder.path() / "batch";
  std::ofstream requests(batch);
  for (const std::size_t index : indices) requests << framed(encode_request(cases[index], CaseMode::in_full));
  if (!requests.flush()) throw UsageError("cannot write " + batch);

  // Failed API calls are the implementation's to handle, and the launch check has seen them.
  std::vector<std::string> command{"compute-sanitizer",
                                   "--tool",
                                   tool,
                                   "--error-exitcode",
                                   "1",
                                   "--print-limit",
                                   "2",
                                   "--report-api-errors",
                                   "no",
                                   "--show-backtrace",
                                   "no"};
  std::ranges::copy(options.host_command(), std::back_inserter(command));
  command.insert(command.end(), {"--sanitizer-batch", batch});
  std::ranges::copy(options.check_flags(), std::back_inserter(command));
  Log log;
  Process process(command, {{log.descriptor(), STDOUT_FILENO}, {log.descriptor(), STDERR_FILENO}});
  // These cases have already finished once, so only the tool's slowdown is in question.
  const std::chrono::duration<double> limit(10 * options.timeout + static_cast<double>(indices.size()));
  const auto started = std::chrono::steady_clock::now();
  while (!process.has_ended() && !interrupted() && std::chrono::steady_clock::now() - started < limit) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  process.stop();
  if (process.succeeded() && !std::filesystem::exists(batch)) return std::nullopt;
  return log.take() + "compute-sanitizer " + process.describe_end();
}

class Bisection {
 public:
  Bisection(const SanitizerRun& run, std::vector<CaseResult>& results) : run_(run), results_(results) {}

  /// Returns whether there was a finding.
  bool search(const std::string& tool, std::span<const std::size_t> indices) {
    if (indices.empty() || interrupted()) return false;
    const std::optional<std::string> finding = run_(tool, indices);
    if (interrupted()) return false;
    if (finding && indices.size() > 1) {
      const bool in_first_half = search(tool, indices.first(indices.size() / 2));
      // What shows only in company is charged to the whole batch, not dropped.
      if (search(tool, indices.subspan(indices.size() / 2)) || in_first_half || interrupted()) return true;
    }
    record(tool, indices, finding);
    return finding.has_value();
  }

 private:
  void record(const std::string& tool, std::span<const std::size_t> indices,
              const std::optional<std::string>& finding) {
    const std::scoped_lock lock(mutex_);
    for (const std::size_t index : indices) {
      CaseResult& result = results_[index];
      std::erase_if(result.checks, [&](const Check& check) { return check.name == tool; });
      if (!finding) {
        result.checks.push_back({tool, Status::pass, "compute-sanitizer found nothing"});
        continue;
      }
      result.checks.push_back({tool, Status::fail,
                               indices.size() == 1
                                   ? "it fails under compute-sanitizer; see the log"
                                   : "a batch with this case fails under compute-sanitizer; see the log"});
      result.status = Status::fail;
      result.log += *finding + '\n';
    }
  }

  const SanitizerRun& run_;
  std::vector<CaseResult>& results_;
  std::mutex mutex_;
};

}  // namespace

SanitizerRun make_sanitizer_run(const WorkerOptions& options, const std::vector<Case>& cases) {
  if (!find_backend(options.backend)->is_gpu()) throw UsageError("--sanitize needs the cuda backend");
  if (const std::optional<std::string> problem = run_tool(options, cases, tools.front(), {});
      problem && !interrupted()) {
    throw UsageError("compute-sanitizer does not work here: " + *problem);
  }
  return [&options, &cases](const std::string& tool, std::span<const std::size_t> indices) {
    return run_tool(options, cases, tool, indices);
  };
}

void sanitize(const SanitizerRun& run, std::span<const std::size_t> indices, int jobs,
              std::vector<CaseResult>& results) {
  Bisection bisection(run, results);
  parallel_for(std::ssize(tools), jobs,
               [&](std::int64_t tool) { bisection.search(tools[static_cast<std::size_t>(tool)], indices); });
  for (const std::size_t index : indices) {
    std::vector<Check>& checks = results[index].checks;
    const auto rank = [](const Check& check) {
      return (std::ranges::find(tools, check.name) - tools.begin() + 1) % (std::ssize(tools) + 1);
    };
    std::ranges::stable_sort(checks, {}, rank);
  }
}

}  // namespace conformance
