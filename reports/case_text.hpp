#pragma once

#include <string>

#include "reports/result.hpp"

namespace conformance {

/// A case's failed checks, or all of them, with their evidence and the command that reproduces them.
std::string describe_case(const CaseResult& result, bool all_checks);

/// A row per operator, then what was skipped or weak, then the verdict.
std::string describe_totals(const Report& report);

/// The causes of its failures, then the totals.
std::string describe_run(const Report& report);

/// Such as "Y[0, 17]".
std::string place(const std::string& tensor, const std::vector<std::int64_t>& index);

}  // namespace conformance
