// What became of a program under conformance-emulate, as a report. Each finding and each test is a case.
#pragma once

#include "harness/emulate/program_run.hpp"
#include "reports/result.hpp"

namespace conformance {

/// Tests follow the findings, and the program itself is last. `known_failures` may be empty. Throws
/// UsageError.
Report report_of(const ProgramRun& run, const std::string& program, const std::string& known_failures,
                 bool is_fast);
/// A line for each finding, and for whatever else decides the exit code.
std::vector<std::string> summary_of(const Report& report);
/// Those of the named findings that are no known failures.
std::vector<std::string> unwaived(const std::vector<std::string>& findings,
                                  const std::string& known_failures);
int exit_code_of(const Report& report, const ProgramRun& run);

}  // namespace conformance
