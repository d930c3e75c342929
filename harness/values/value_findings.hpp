// The wording of the two verdicts on an output's values.
#pragma once

#include "harness/values/judge.hpp"

namespace conformance {

Check values_check(const std::string& name, const std::string& output, const ErrorStats& stats, Grade grade);

/// Empty for an output that has nothing to measure, such as one of integers.
std::optional<Check> accuracy_check(const std::string& output, const OutputJudgement& judged, Grade grade);

/// For a wrong float32 result whose values all fit a 16-bit type, a clause that says so. Otherwise empty.
std::string note_on_narrowing(const Tensors& results, const std::string& output);

}  // namespace conformance
