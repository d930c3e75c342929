// The part of the command line that says how cases are run.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/procedure/case_mode.hpp"
#include "harness/procedure/grade_choice.hpp"

namespace conformance {

struct WorkerOptions {
  static constexpr double default_timeout = 60;

  std::string backend = "auto";
  /// Of the backend ptx. Empty for that of the code.
  std::string architecture;
  std::string impl = "builtin";
  std::vector<std::string> references;
  GradeChoice grades;
  Profile profile = Profile::whole_operator;
  bool nondeterministic = false;
  std::uint64_t seed = 0;
  int jobs = 0;  ///< 0 leaves it to the backend.
  double timeout = default_timeout;
  std::optional<double> compile_timeout;
  bool verbose = false;
  bool fail_fast = false;

  /// Whether the workers on one GPU take turns at it. One that compiles would keep the others from doing so.
  bool takes_turns() const;
  /// The flags that decide a case's result.
  std::vector<std::string> check_flags() const;
  /// Starts a process that can load the implementation and takes conformance-run's flags.
  std::vector<std::string> host_command() const;
};

/// What a supervisor tells each of its workers.
struct WorkerRole {
  int threads = 0;
  int gpu = 0;
  std::vector<std::string> pipes;
};

}  // namespace conformance
