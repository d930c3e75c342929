// Holds a call's results to its reference: every element, tile by tile, in bounded host memory.
#pragma once

#include <algorithm>
#include <optional>

#include "device/runtime/runtime.hpp"
#include "reference/model/operator.hpp"
#include "reference/numbers/grade.hpp"
#include "reports/result.hpp"

namespace conformance {

inline constexpr std::int64_t max_row_elements = 1 << 26;

struct RowTooWide : OutOfMemory {
  explicit RowTooWide(std::int64_t elements)
      : OutOfMemory("a row of " + std::to_string(elements) +
                    " elements is above the 2^26 that the reference can hold") {}
};

struct Judgement {
  std::map<std::string, ErrorStats> outputs;
  /// Empty if not even the loosest grade is met.
  std::optional<Grade> tightest;
  bool zeros_pass = true;

  bool any_failed() const {
    return std::ranges::any_of(outputs, [](const auto& output) { return output.second.failed > 0; });
  }
};

/// Judges the results in `observed`. Throws RowTooWide.
Judgement judge(const Operator& op, const Call& call, const Tensors& observed, Grade grade, int threads);

/// A check for one output of a judgement.
Check values_check(const std::string& name, const std::string& output, const ErrorStats& stats, Grade grade);

}  // namespace conformance
