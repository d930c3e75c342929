// The result model as JSON, both ways. Readers throw std::runtime_error.
#pragma once

#include <string>
#include <string_view>

#include "reports/causes.hpp"

namespace conformance {

std::string to_json_text(const Report& report);
Report report_from_json(std::string_view text);

// Single lines, for the pipe from a worker and as parts of reports.
std::string to_json_text(const CaseResult& result);
CaseResult case_result_from_json(std::string_view text);
std::string to_json_text(const ErrorStats& errors);
std::vector<Check> checks_from_json(std::string_view text);
std::string to_json_text(const std::vector<Cause>& causes);
std::string to_json_text(const RunInfo& run);
RunInfo run_info_from_json(std::string_view text);

}  // namespace conformance
