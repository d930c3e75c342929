// Holds a call's results to its reference: every element, tile by tile, in bounded host memory.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>

#include "device/runtime/runtime.hpp"
#include "harness/values/accuracy.hpp"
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

struct OutputJudgement {
  ErrorStats stats;
  /// Empty if its error is so near the last rounding's that it needed no yardstick.
  std::optional<Accuracy> accuracy;
  /// Elements that the contract specifies, and those of them that neither a bound nor a yardstick judged.
  std::int64_t specified = 0;
  std::int64_t unjudged = 0;
  /// Whether an output of zeros would pass, and whether it would even be right.
  bool zeros_pass = true;
  bool zeros_are_right = true;

  /// From an `OwnJudge`, in place of the statistics. That of the bounds comes first.
  std::vector<Check> checks{};

  bool is_inaccurate() const { return accuracy && accuracy->ratio > accuracy_limit; }
  bool failed() const {
    return stats.failed > 0 || is_inaccurate() ||
           std::ranges::count(checks, Status::fail, &Check::status) > 0;
  }
};

struct Judgement {
  std::map<std::string, OutputJudgement> outputs;
  /// Empty if not even the loosest grade is met.
  std::optional<Grade> tightest;

  bool any_failed() const {
    return std::ranges::any_of(outputs, [](const auto& output) { return output.second.failed(); });
  }
};

/// An operator that has a way of its own to judge results.
class OwnJudge {
 public:
  virtual ~OwnJudge() = default;
  /// Gives a function that finishes the judgement. With `may_wait`, some work may go on until that is called.
  /// Both are for the thread that calls the implementation, between its calls.
  virtual std::function<Judgement()> begin_judging(const Call& call, const Tensors& observed, Grade grade,
                                                   bool may_wait) const = 0;
};

inline const OwnJudge* own_judge_of(const Operator& op) { return dynamic_cast<const OwnJudge*>(&op); }

/// Judges the results in `observed`. Throws RowTooWide.
Judgement judge(const Operator& op, const Call& call, const Tensors& observed, Grade grade, int threads);

/// In elements. Above `max_row_elements`, the call cannot be judged.
std::int64_t widest_judged_row(const Operator& op, const Call& call);

}  // namespace conformance
