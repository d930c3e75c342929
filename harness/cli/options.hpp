// The command line of conformance-run.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "harness/case/explore.hpp"
#include "harness/case/selection.hpp"
#include "harness/workers/worker_options.hpp"
#include "reports/result.hpp"

namespace conformance {

struct Options : WorkerOptions {
  std::string program;  ///< As it was invoked.
  std::vector<std::filesystem::path> paths;
  std::optional<std::filesystem::path> model;
  std::vector<std::string> model_sizes;  ///< Each is NAME=SIZE.
  std::optional<std::filesystem::path> saved_cases;
  Selection selection;
  Overrides overrides;
  bool list = false;
  bool bench = false;
  bool sanitize = false;
  bool fail_on_weak = false;
  bool shrink = false;
  std::filesystem::path shrink_folder = "shrunk";
  std::int64_t explore = 0;
  std::optional<std::filesystem::path> known_failures;
  std::optional<std::filesystem::path> json;
  std::optional<std::filesystem::path> html;
  std::optional<std::filesystem::path> junit;
  std::optional<std::filesystem::path> markdown;
  std::optional<Shard> shard;

  // Given when the program starts a copy of itself.
  WorkerRole worker;
  std::optional<std::filesystem::path> sanitizer_batch;

  Exploration exploration(const RunInfo& run) const {
    return {seed, run.features, profile == Profile::bare_kernel};
  }

  /// Runs just these cases, in the same way and in one process.
  std::string reproduce_command(const std::vector<const Case*>& items) const;
  /// Runs what these select, in the same way.
  std::string command_for(const std::vector<std::filesystem::path>& files,
                          const std::vector<std::string>& selecting = {}) const;
};

/// Holds the exit code when there is nothing to run: after --help, or a usage error.
struct EarlyExit {
  int code;
  std::vector<std::string> report_paths;
};

Options parse_options(int argc, char** argv);

}  // namespace conformance
