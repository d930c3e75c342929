#include "reports/diff.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "reports/summary.hpp"

namespace conformance {
namespace {

using Kind = Change::Kind;

bool is_bad(Status status) { return status == Status::fail || status == Status::xpass; }

std::set<std::string> failed_checks(const CaseResult& result) {
  std::set<std::string> names;
  for (const Check& check : result.checks) {
    if (check.status == Status::fail) names.insert(check.name);
  }
  return names;
}

std::string why_bad(const CaseResult& result) {
  const std::set<std::string> names = failed_checks(result);
  return names.empty() ? result.message : fmt::format("{}", fmt::join(names, ", "));
}

void compare_statuses(const CaseResult& a, const CaseResult& b, Diff& diff) {
  const bool fails_more = !std::ranges::includes(failed_checks(a), failed_checks(b));
  if ((is_bad(b.status) || b.status == Status::xfail) && (a.status != b.status || fails_more)) {
    diff.changes.push_back(
        {is_bad(b.status) ? Kind::new_failure : Kind::newly_excused, b.id,
         fmt::format("{} (was {})", why_bad(b),
                     failed_checks(a).empty() ? std::string(name_of(a.status)) : why_bad(a))});
  } else if (b.status == Status::skip && a.status != Status::skip) {
    diff.changes.push_back({Kind::no_longer_run, b.id, b.message});
  } else if (b.status == Status::pass && (a.status == Status::fail || a.status == Status::xfail)) {
    diff.changes.push_back({Kind::fix, b.id, "was " + why_bad(a)});
  }
  const std::optional<std::string> old_grade = grade_of(a);
  const std::optional<std::string> new_grade = grade_of(b);
  // To or from "none" is the failure or the fix itself.
  if (old_grade && new_grade && old_grade != new_grade && old_grade != "none" && new_grade != "none") {
    diff.changes.push_back({is_looser(*new_grade, *old_grade) ? Kind::looser_grade : Kind::tighter_grade,
                            b.id, *old_grade + " to " + *new_grade});
  }
}

void compare_outputs(const CaseResult& a, const CaseResult& b, bool with_identical, Diff& diff) {
  const auto has_digest = [](const Check& check) {
    return check.name == "values" && check.errors && check.errors->digest.bits != 0;
  };
  for (const Check& own : b.checks) {
    const auto other = std::ranges::find_if(a.checks, [&](const Check& check) {
      return has_digest(own) && has_digest(check) && check.node == own.node && check.tensor == own.tensor;
    });
    if (other == a.checks.end()) continue;
    const bool same = other->errors->digest == own.errors->digest;
    ++diff.outputs[{b.op, b.dtype}][same ? 0 : 1];
    if (!same || with_identical) {
      diff.changes.push_back({same ? Kind::same_bits : Kind::other_bits, b.id,
                              own.tensor + (own.node.empty() ? "" : " of " + own.node)});
    }
  }
}

}  // namespace

Diff compare_reports(const Report& before, const Report& after, bool with_identical) {
  Diff diff{before.run, after.run, {}, {}, {}};
  const bool same_inputs = before.run.seed == after.run.seed;
  std::map<std::string_view, const CaseResult*> earlier;
  for (const CaseResult& result : before.cases) earlier.emplace(result.id, &result);
  for (const CaseResult& result : after.cases) {
    if (const auto found = earlier.extract(result.id)) {
      diff.compared =
          diff.compared || (result.status != Status::skip && found.mapped()->status != Status::skip);
      compare_statuses(*found.mapped(), result, diff);
      if (same_inputs) compare_outputs(*found.mapped(), result, with_identical, diff);
    } else if (is_bad(result.status)) {
      diff.changes.push_back({Kind::new_failure, result.id, why_bad(result) + " (a new case)"});
    } else {
      diff.changes.push_back({Kind::only_after, result.id, std::string(name_of(result.status))});
    }
  }
  for (const auto& [id, result] : earlier) {
    diff.changes.push_back({Kind::only_before, result->id, std::string(name_of(result->status))});
  }
  std::ranges::stable_sort(diff.changes, {}, &Change::kind);

  if (!same_inputs) diff.notes.emplace_back("The seeds differ, so bits are not compared.");
  if (same_inputs && diff.outputs.empty()) {
    diff.notes.emplace_back("No output has a digest in both reports, so bits are not compared.");
  }
  if (before.run.precision != after.run.precision) {
    diff.notes.emplace_back("The runs asked for different precision grades.");
  }
  if (!diff.compared) diff.notes.emplace_back("No case ran in both.");
  if (after.exit_code() == 2)
    diff.notes.push_back(fmt::format("The second run has no verdict. {}.", name_of(after.verdict())));
  // Another backend skips other cases by design.
  const Kind last_regression =
      before.run.backend == after.run.backend ? Kind::no_longer_run : Kind::looser_grade;
  diff.regressed =
      after.exit_code() == 2 || (!diff.changes.empty() && diff.changes.front().kind <= last_regression);
  return diff;
}

}  // namespace conformance
