#include "harness/values/value_findings.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "harness/support/names.hpp"
#include "reference/numbers/number_format.hpp"
#include "reports/case_text.hpp"

namespace conformance {
namespace {

bool has_floats(const ErrorStats& stats) { return is_float(dtype_named(stats.dtype).value_or(DType::int64)); }

std::string percent(double share) {
  return fmt::format(fmt::runtime(share < 0.1 ? "{:.2g}%" : "{:.0f}%"), 100 * share);
}

std::string stretch_of(const std::string& output, const ErrorStats& stats, const Accuracy& accuracy) {
  if (accuracy.count == stats.elements) return output;
  return fmt::format("{} elements from {}", accuracy.count,
                     place(output, unflatten(accuracy.first, stats.shape)));
}

/// Empty for an output that has nothing to measure, such as one of integers.
std::optional<Check> accuracy_check(const std::string& output, const OutputJudgement& judged, Grade grade) {
  if (!has_floats(judged.stats) || judged.specified == 0) return std::nullopt;
  Check check{.name = "accuracy", .status = Status::skip, .tensor = output};
  if (judged.stats.failed > 0) {
    check.message = "its result would only repeat an earlier failure";
  } else if (judged.unjudged == judged.specified) {
    check.message = "no element has a yardstick, since something may overflow or is not finite";
  } else if (const std::optional<Accuracy>& accuracy = judged.accuracy) {
    check.status = judged.is_inaccurate() ? Status::fail : Status::pass;
    check.accuracy = accuracy;
    check.message = fmt::format(
        "{} {} {} where a plain {} evaluation is off by {}: a ratio of {:.3g} after chance, and {} is "
        "allowed",
        stretch_of(output, judged.stats, *accuracy), accuracy->count == judged.stats.elements ? "is" : "are",
        accuracy->error < 1e30
            ? (accuracy->of_scale ? "off by a common factor of " : "off by ") + percent(accuracy->error)
            : "not finite or far off",
        name_of(grade), percent(accuracy->yardstick), accuracy->ratio, accuracy_limit);
  } else {
    check.status = Status::pass;
    check.message = output + " is near enough to the correctly rounded result to need no yardstick";
  }
  return check;
}

}  // namespace

Check values_check(const std::string& name, const std::string& output, const ErrorStats& stats, Grade grade) {
  Check check{.name = name, .tensor = output, .errors = stats};
  if (stats.failed > 0) {
    check.status = Status::fail;
    check.message =
        fmt::format("{} of {} elements of {} are {}", stats.failed, stats.elements, output,
                    has_floats(stats) ? fmt::format("outside their {} bounds", name_of(grade)) : "wrong");
  } else if (stats.elements > 0 && stats.unconstrained == stats.elements) {
    check.status = Status::skip;
    check.message = fmt::format("no element of {} has a {} bound", output, name_of(grade));
  } else if (!has_floats(stats)) {
    check.message = output + " is exact";
  } else {
    check.message = fmt::format("{} is within its {} bounds", output, name_of(grade));
    if (stats.is_mostly_blind()) check.message += ", but most of those could not have noticed an error of 1%";
  }
  return check;
}

std::vector<Check> checks_of(const std::string& output, const OutputJudgement& judged, Grade grade) {
  if (!judged.checks.empty()) return judged.checks;
  std::vector<Check> checks{values_check("values", output, judged.stats, grade)};
  if (std::optional<Check> second = accuracy_check(output, judged, grade))
    checks.push_back(std::move(*second));
  return checks;
}

Check deciding_check(const std::string& output, const OutputJudgement& judged, Grade grade) {
  const std::vector<Check> checks = checks_of(output, judged, grade);
  const auto failed = std::ranges::find(checks, Status::fail, &Check::status);
  return failed != checks.end() ? *failed : checks.front();
}

std::string note_on_narrowing(const Tensors& results, const std::string& output) {
  const auto result = results.find(output);
  if (result == results.end() || result->second.dtype != DType::float32) return {};
  std::vector<double> values(
      static_cast<std::size_t>(std::min<std::int64_t>(result->second.size(), 1 << 16)));
  const std::int64_t count = std::ssize(values);
  decode_floats(DType::float32, result->second.read(result->second.size() - count, count).data(),
                values.size(), values.data());
  std::erase_if(values, [](double x) { return !std::isfinite(x); });
  // Fewer may be round numbers by design.
  if (std::set(values.begin(), values.end()).size() < 16) return {};
  for (const DType narrow : {DType::bfloat16, DType::float16}) {
    if (std::ranges::all_of(values, [&](double x) { return FloatFormat(narrow).round(x) == x; }))
      return fmt::format("; it is float32, but seems to have been rounded through {}", name_of(narrow));
  }
  return {};
}

}  // namespace conformance
