// What became of a program under conformance-emulate, as a report. Each finding is a case.
#pragma once

#include "harness/emulate/program_run.hpp"
#include "reports/result.hpp"

namespace conformance {

/// Its last case is the program itself. `known_failures` may be empty. Throws UsageError.
Report report_of(const ProgramRun& run, const std::string& program, const std::string& known_failures,
                 bool is_fast);
/// A line for each finding, and for whatever else decides the exit code.
std::vector<std::string> summary_of(const Report& report);
int exit_code_of(const Report& report, const ProgramRun& run);

}  // namespace conformance
