// The wording of the two verdicts on an output's values.
#pragma once

#include "harness/values/judge.hpp"

namespace conformance {

Check values_check(const std::string& name, const std::string& output, const ErrorStats& stats, Grade grade);

/// `values`, and then those that follow it, such as `accuracy`.
std::vector<Check> checks_of(const std::string& output, const OutputJudgement& judged, Grade grade);
/// The first of them that fails, if one does.
Check deciding_check(const std::string& output, const OutputJudgement& judged, Grade grade);

/// For a wrong float32 result whose values all fit a 16-bit type, a clause that says so. Otherwise empty.
std::string note_on_narrowing(const Tensors& results, const std::string& output);

}  // namespace conformance
