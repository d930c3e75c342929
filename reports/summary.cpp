#include "reports/summary.hpp"

#include <algorithm>

namespace conformance {

std::optional<std::string> grade_of(const CaseResult& result) {
  const bool judged = std::ranges::count(result.checks, "values", &Check::name) > 0;
  return judged ? std::optional(result.precision.value_or("none")) : std::nullopt;
}

bool is_looser(const std::string& grade, const std::string& other) {
  constexpr std::array<std::string_view, 3> grades{"strict", "standard", "storage"};
  return std::ranges::find(grades, grade) > std::ranges::find(grades, other);
}

Summary summarise(const Report& report) {
  Summary summary;
  std::map<std::array<std::string, 3>, std::size_t> fusion_rows;
  for (const CaseResult& result : report.cases) {
    Summary::Group& group = summary.groups[{result.op, result.dtype}];
    ++group.statuses[result.status];
    if (result.status == Status::skip) ++summary.skipped[result.message];
    if (const auto grade = grade_of(result); grade && (!group.grade || is_looser(*grade, *group.grade))) {
      group.grade = grade;
    }
    for (const Check& check : result.checks) {
      CheckTotals& totals = group.checks[check.name];
      ++totals.statuses[check.status];
      if (check.status == Status::skip) ++summary.not_checked[{check.name, check.message}];
      if (check.name == "values" && check.errors) group.errors.add(*check.errors);
      if (check.identity) {
        totals.elements += check.identity->elements;
        totals.differing += check.identity->differing;
      }
      if (!check.fusion) continue;
      const auto [row, is_new] = fusion_rows.try_emplace(
          {check.fusion->condition, check.fusion->expected, check.fusion->observed}, summary.fusions.size());
      if (is_new) summary.fusions.push_back({&check, &result, 0});
      ++summary.fusions[row->second].cases;
    }
  }
  return summary;
}

}  // namespace conformance
