#include "reports/summary.hpp"

#include <algorithm>

namespace conformance {
namespace {

void add_output(const CaseResult& result, const Check& values, const ErrorStats& errors,
                OutputTotals& totals) {
  totals.errors.add(errors);
  const bool blind = values.status != Status::fail && errors.is_mostly_blind();
  totals.blind_calls += blind ? 1 : 0;
  // It follows the values of the same call.
  const auto* const second =
      std::find_if(&values, result.checks.data() + result.checks.size(), [&](const Check& check) {
        return check.node != values.node || (check.name == "accuracy" && check.tensor == values.tensor);
      });
  if (second == result.checks.data() + result.checks.size() || second->node != values.node) return;
  totals.decided_by_accuracy += blind && second->status != Status::skip ? 1 : 0;
  if (second->accuracy && (!totals.accuracy || second->accuracy->ratio > totals.accuracy->ratio))
    totals.accuracy = second->accuracy;
}

}  // namespace

const std::pair<const std::string, OutputTotals>* Summary::Group::loosest_output() const {
  const auto share = [](const auto& output) {
    const ErrorStats& errors = output.second.errors;
    return errors.elements == 0
               ? 2
               : static_cast<double>(errors.single_valued) / static_cast<double>(errors.elements);
  };
  const auto found = std::ranges::min_element(outputs, {}, share);
  return found == outputs.end() || found->second.errors.elements == 0 ? nullptr : &*found;
}

std::optional<std::string> grade_of(const CaseResult& result) {
  const bool judged = std::ranges::count(result.checks, "values", &Check::name) > 0;
  return judged ? std::optional(result.precision.value_or("none")) : std::nullopt;
}

bool is_looser(const std::string& grade, const std::string& other) {
  constexpr std::array<std::string_view, 4> grades{"strict", "standard", "storage", "tensor_core"};
  return std::ranges::find(grades, grade) > std::ranges::find(grades, other);
}

Summary summarise(const Report& report) {
  Summary summary;
  std::map<std::array<std::string, 3>, std::size_t> fusion_rows;
  for (const CaseResult& result : report.cases) {
    Summary::Group& group = summary.groups[{result.op, result.dtype}];
    ++group.statuses[result.status];
    if (result.status == Status::skip)
      ++(result.outside_domain ? summary.outside_domain[result.op] : summary.skipped)[result.message];
    if (const auto grade = grade_of(result); grade && (!group.grade || is_looser(*grade, *group.grade))) {
      group.grade = grade;
    }
    for (const Check& check : result.checks) {
      CheckTotals& totals = group.checks[check.name];
      ++totals.statuses[check.status];
      if (check.status == Status::skip) ++summary.not_checked[{check.name, check.message}];
      if (check.name == "values" && check.errors)
        add_output(result, check, *check.errors, group.outputs[check.tensor]);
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
