// Holds a call's results to its reference: every element, tile by tile, in bounded host memory.
#pragma once

#include <optional>

#include "reference/grade.hpp"
#include "reference/operator.hpp"
#include "reports/result.hpp"

namespace conformance {

struct Judgement {
  std::map<std::string, ErrorStats> outputs;
  /// Empty if not even the loosest grade is met.
  std::optional<Grade> tightest;
  bool zeros_pass = true;
};

/// Judges the results in `observed`. Throws OutOfMemory for a call whose rows are too wide to hold.
Judgement judge(const Operator& op, const Call& call, const Tensors& observed, Grade grade, int threads);

/// A check for one output of a judgement.
Check values_check(const std::string& name, const std::string& output, const ErrorStats& stats, Grade grade);

}  // namespace conformance
