// Runs a program with the PTX interpreter in place of CUDA.
#pragma once

#include <vector>

#include "device/interpreted/emulation_log.hpp"
#include "reports/source_lines.hpp"

namespace conformance {

struct Test {
  std::string name;
  /// As `Record::test_end` has it.
  std::string end{};
  /// All others that came during it.
  std::vector<emulation_log::Record> records{};
};

struct ProgramRun {
  /// As waitpid gives it.
  int status = 0;
  /// One for each kind and name, from all its processes.
  std::vector<emulation_log::Record> records{};
  /// In the order of their ends.
  std::vector<Test> tests{};
  std::vector<FileLines> lines{};
};

/// `timeout` is for one launch. Throws std::runtime_error if it cannot be started.
ProgramRun run_emulated(std::vector<std::string> command, double timeout, bool is_fast);

}  // namespace conformance
