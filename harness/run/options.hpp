// The command line of conformance-run.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "harness/case/selection.hpp"
#include "reference/grade.hpp"
#include "reports/result.hpp"

namespace conformance {

struct Options {
  std::string program;  ///< As it was invoked.
  std::vector<std::filesystem::path> paths;
  Selection selection;
  bool list = false;
  bool bench = false;
  bool sanitize = false;
  bool verbose = false;
  bool fail_on_weak = false;
  bool fail_fast = false;
  bool shrink = false;
  std::filesystem::path shrink_folder = "shrunk";
  std::int64_t explore = 0;
  std::string backend = "auto";
  std::string impl = "builtin";
  std::vector<std::string> references;
  Grade grade = Grade::standard;
  std::uint64_t seed = 0;
  int jobs = 0;  ///< 0 leaves it to the backend.
  double timeout = default_timeout;
  std::optional<double> compile_timeout;
  std::optional<std::filesystem::path> known_failures;
  std::optional<std::filesystem::path> json;
  std::optional<std::filesystem::path> html;
  std::optional<std::filesystem::path> junit;
  std::optional<Shard> shard;

  // How the program starts copies of itself.
  int worker_threads = 0;
  int worker_gpu = 0;
  std::vector<std::string> worker_pipes;
  std::optional<std::filesystem::path> sanitizer_batch;

  static constexpr double default_timeout = 60;

  /// The flags that decide a case's result.
  std::vector<std::string> check_flags() const;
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
