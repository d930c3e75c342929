#include <fmt/core.h>

#include <algorithm>

#include "reports/case_text.hpp"
#include "reports/text.hpp"

namespace conformance {
namespace {

struct Share {
  std::int64_t part = 0;
  std::int64_t whole = 0;

  std::string text() const {
    return whole == 0
               ? "-"
               : fmt::format("{:.1f}%", 100.0 * static_cast<double>(part) / static_cast<double>(whole));
  }
};

struct Row {
  std::array<std::int64_t, status_names.size()> counts{};
  int loosest_grade = -1;
  Share single_valued;
  Share correctly_rounded;
  Share float32_chain;
  Share exported_chain;

  static constexpr std::array<std::string_view, 4> grades{"strict", "standard", "storage", "none"};

  void add(const CaseResult& result) {
    ++counts[static_cast<std::size_t>(result.status)];
    for (const Check& check : result.checks) {
      if (check.name == "values" && check.errors) {
        const auto* grade = std::ranges::find(grades, result.precision.value_or("none"));
        loosest_grade =
            std::max(loosest_grade, static_cast<int>(std::min(grade, &grades.back()) - grades.begin()));
        single_valued = {single_valued.part + check.errors->single_valued,
                         single_valued.whole + check.errors->elements};
        correctly_rounded = {correctly_rounded.part + check.errors->correctly_rounded, single_valued.whole};
      }
      if (check.identity && (check.name == "float32_chain" || check.name == "exported_chain")) {
        Share& share = check.name == "float32_chain" ? float32_chain : exported_chain;
        share = {share.part + check.identity->differing, share.whole + check.identity->elements};
      }
    }
  }
};

std::string table_of(const Report& report) {
  std::map<std::pair<std::string, std::string>, Row> rows;
  for (const CaseResult& result : report.cases) rows[{result.op, result.dtype}].add(result);
  // The lines about skips say all there is to say of these.
  std::erase_if(rows, [](const auto& row) {
    return std::ranges::count(row.second.counts, 0) == 4 &&
           row.second.counts[static_cast<std::size_t>(Status::skip)] > 0;
  });
  constexpr std::string_view layout = "{:23} {:9}{:>6}{:>6}{:>6}  {:9}{:>9}{:>11}{:>9}{:>12}\n";
  std::string text =
      fmt::format(layout, "", "", "", "", "", "", "one valid", "correctly", "off f32", "off export");
  text += fmt::format(layout, "operator", "dtype", "pass", "fail", "skip", "grade", "value", "rounded",
                      "chain", "chain");
  for (const auto& [key, row] : rows) {
    const auto count = [&counts = row.counts](Status status) {
      return counts[static_cast<std::size_t>(status)];
    };
    text +=
        fmt::format(layout, printable(key.first), key.second, count(Status::pass) + count(Status::xpass),
                    count(Status::fail) + count(Status::xfail), count(Status::skip),
                    row.loosest_grade < 0 ? "-" : Row::grades[static_cast<std::size_t>(row.loosest_grade)],
                    row.single_valued.text(), row.correctly_rounded.text(), row.float32_chain.text(),
                    row.exported_chain.text());
  }
  return text;
}

/// A row for each condition and pair of outcomes, with the first difference of its first case.
std::string fusions_of(const Report& report) {
  struct Group {
    int cases = 0;
    const Check* first = nullptr;
  };
  std::vector<Group> groups;
  std::map<std::string, std::size_t> positions;
  for (const CaseResult& result : report.cases) {
    for (const Check& check : result.checks) {
      if (!check.fusion) continue;
      const std::string key =
          check.fusion->condition + '\0' + check.fusion->expected + check.fusion->observed;
      if (positions.emplace(key, groups.size()).second) groups.push_back({0, &check});
      ++groups[positions.at(key)].cases;
    }
  }
  if (groups.empty()) return {};
  constexpr std::string_view layout = "{:10} {:12}{:>5}  {:27} {}\n";
  std::string text = fmt::format(layout, "expected", "observed", "cases", "first differing element",
                                 "condition of the fusion");
  for (const Group& group : groups) {
    const Check& check = *group.first;
    const Difference* first =
        check.identity && check.identity->difference ? &*check.identity->difference : nullptr;
    text += fmt::format(layout, check.fusion->expected, check.fusion->observed, group.cases,
                        first != nullptr ? place(first->tensor, first->index) : "-",
                        printable(check.fusion->condition));
  }
  return "\n" + text;
}

std::string caveats_of(const Report& report) {
  std::map<std::string, int> reasons;
  std::string text;
  for (const CaseResult& result : report.cases) {
    if (result.status == Status::skip) ++reasons[result.message];
    if (!result.weak.empty()) text += fmt::format("weak: {}: {}\n", printable(result.id), result.weak);
  }
  for (const auto& [reason, count] : reasons) {
    text += fmt::format("skipped {}: {}\n", count, printable(reason));
  }
  for (const std::string& entry : report.run.stale_entries)
    text += fmt::format("stale known failure, which matches no case: {}\n", printable(entry));
  return text;
}

}  // namespace

std::string describe_run(const Report& report) {
  const char* verdict =
      !report.run.complete
          ? "INCOMPLETE"
          : std::array{"PASS", "FAIL", "NOTHING RAN"}[static_cast<std::size_t>(report.exit_code())];
  const std::string known = report.count(Status::xfail) + report.count(Status::xpass) == 0
                                ? ""
                                : fmt::format(", {} failed as expected, {} passed unexpectedly",
                                              report.count(Status::xfail), report.count(Status::xpass));
  return fmt::format("\n{}\n{}{} on {}, in {:.1f} s\n{} passed, {} failed, {} skipped{}\n",
                     table_of(report) + fusions_of(report), caveats_of(report), verdict,
                     report.run.emulated() ? "the EMULATOR, not on a GPU" : report.run.device,
                     report.run.seconds, report.count(Status::pass), report.count(Status::fail),
                     report.count(Status::skip), known);
}

}  // namespace conformance
