#include <fmt/core.h>

#include <algorithm>

#include "reports/case_text.hpp"
#include "reports/causes.hpp"
#include "reports/summary.hpp"
#include "reports/text.hpp"

namespace conformance {
namespace {

std::string percent(std::int64_t part, std::int64_t whole) {
  return whole == 0 ? "-"
                    : fmt::format("{:.1f}%", 100.0 * static_cast<double>(part) / static_cast<double>(whole));
}

std::string table_of(const Summary& summary) {
  constexpr std::string_view layout = "{:23} {:9}{:>5}{:>5}{:>5}  {:12}{:15}{:>6}{:>10}{:>10}{:>9}{:>11}\n";
  std::string text = fmt::format(layout, "", "", "", "", "", "", "loosest", "bound", "one valid", "correctly",
                                 "off f32", "off export");
  text += fmt::format(layout, "operator", "dtype", "pass", "fail", "skip", "grade", "output", "width",
                      "value", "rounded", "chain", "chain");
  for (const auto& [key, group] : summary.groups) {
    const std::int64_t passed = group.statuses[Status::pass] + group.statuses[Status::xpass];
    const std::int64_t failed = group.statuses[Status::fail] + group.statuses[Status::xfail];
    if (passed + failed == 0) continue;  // The lines about skips say all there is to say.
    const auto differing = [&checks = group.checks](const char* name) {
      return checks.contains(name) ? percent(checks.at(name).differing, checks.at(name).elements) : "-";
    };
    const auto* const loosest = group.loosest_output();
    const ErrorStats errors = loosest != nullptr ? loosest->second.errors : ErrorStats();
    text += fmt::format(
        layout, printable(key.first), key.second, passed, failed, group.statuses[Status::skip],
        group.grade.value_or("-"), loosest != nullptr ? printable(loosest->first) : "-",
        errors.bound_width > 0 ? fmt::format("{:.0e}", errors.bound_width) : "-",
        percent(errors.single_valued, errors.elements), percent(errors.correctly_rounded, errors.elements),
        differing("float32_chain"), differing("exported_chain"));
  }
  return text;
}

std::string fusions_of(const Summary& summary) {
  if (summary.fusions.empty()) return {};
  constexpr std::string_view layout = "{:10} {:12}{:>5}  {:27} {}\n";
  std::string text = fmt::format(layout, "expected", "observed", "cases", "first differing element",
                                 "condition of the fusion");
  for (const auto& [check, first_case, cases] : summary.fusions) {
    const Difference* first =
        check->identity && check->identity->difference ? &*check->identity->difference : nullptr;
    text += fmt::format(layout, check->fusion->expected, check->fusion->observed, cases,
                        first != nullptr ? place(first->tensor, first->index) : "-",
                        printable(check->fusion->condition));
  }
  return "\n" + text;
}

/// A line for each output of each operator whose bounds were too wide to decide.
std::string blind_spots_of(const Summary& summary) {
  std::map<std::pair<std::string, std::string>, std::array<std::int64_t, 2>> calls;
  for (const auto& [key, group] : summary.groups) {
    for (const auto& [output, totals] : group.outputs) {
      if (totals.blind_calls == 0) continue;
      auto& [blind, decided] = calls[{key.first, output}];
      blind += totals.blind_calls;
      decided += totals.decided_by_accuracy;
    }
  }
  std::string text =
      calls.empty() ? ""
                    : "bounds that could not have noticed an error of 1%, and what decided in their place:\n";
  for (const auto& [key, counts] : calls) {
    const auto [blind, decided] = counts;
    text +=
        fmt::format("  {} of {}: accuracy in {} of {} calls{}\n", printable(key.second), printable(key.first),
                    decided, blind, decided < blind ? ", and nothing in the rest" : "");
  }
  return text;
}

/// A line for each operator, with its commonest reasons.
std::string outside_domain_of(const Summary& summary) {
  constexpr std::size_t most_reasons = 3;
  std::string text;
  for (const auto& [op, counts] : summary.outside_domain) {
    std::vector<std::pair<std::string, std::int64_t>> reasons(counts.begin(), counts.end());
    std::ranges::stable_sort(reasons, std::greater(), [](const auto& reason) { return reason.second; });
    std::int64_t total = 0;
    std::string named;
    for (std::size_t i = 0; i < reasons.size(); ++i) {
      total += reasons[i].second;
      if (i < most_reasons)
        named += fmt::format("{}{} ({})", i == 0 ? "" : "; ", printable(reasons[i].first), reasons[i].second);
    }
    text += fmt::format("outside the domain of its {}: {}: {}{}\n", printable(op), total, named,
                        reasons.size() > most_reasons ? "; ..." : "");
  }
  return text;
}

std::string unlaunched_kernels_of(const Report& report) {
  constexpr std::size_t most_named = 5;
  constexpr std::size_t longest = 150;
  if (!report.run.kernels_unseen.empty())
    return fmt::format("which kernels were launched was not checked: {}\n",
                       printable(report.run.kernels_unseen));
  const std::vector<std::string> names = report.unlaunched_kernels();
  if (names.empty()) return {};
  std::string text = fmt::format("no case launched {} of the plugin's {} kernels{}:\n", names.size(),
                                 report.run.kernels.size(), names.size() > most_named ? ", among them" : "");
  for (std::size_t i = 0; i < std::min(names.size(), most_named); ++i)
    text += fmt::format("  {}{}\n", printable(names[i].substr(0, longest)),
                        names[i].size() > longest ? "..." : "");
  return text;
}

std::string unreached_lines_of(const Report& report) {
  constexpr std::size_t most_named = 5;
  constexpr std::size_t longest = 80;
  const std::vector<FileLines> files = report.partly_reached_files();
  if (files.empty()) return {};
  std::size_t unreached = 0;
  std::size_t all = 0;
  for (const FileLines& file : report.run.lines) {
    unreached += file.unreached.size();
    all += file.reached.size() + file.unreached.size();
  }
  std::string text = fmt::format("no case reached {} of the {} lines in the kernels that were launched{}:\n",
                                 unreached, all, files.size() > most_named ? ", among them" : "");
  for (std::size_t i = 0; i < std::min(files.size(), most_named); ++i) {
    const std::string ranges = files[i].unreached_ranges();
    text += fmt::format(
        "  {}: {}\n", printable(files[i].file),
        ranges.size() > longest ? ranges.substr(0, ranges.rfind(',', longest)) + ", ..." : ranges);
  }
  return text;
}

std::string caveats_of(const Report& report, const Summary& summary) {
  std::string text = blind_spots_of(summary);
  for (const auto& [op, grade] : report.run.precisions)
    text += fmt::format("{} is held to {}\n", printable(op), printable(grade));
  for (const CaseResult& result : report.cases) {
    if (!result.weak.empty())
      text += fmt::format("weak: {}: {}\n", printable(result.id), printable(result.weak));
  }
  for (const auto& [reason, count] : summary.skipped) {
    text += fmt::format("skipped {}: {}\n", count, printable(reason));
  }
  text += outside_domain_of(summary) + unlaunched_kernels_of(report) + unreached_lines_of(report);
  for (const RequestedCases& part : report.untested()) {
    text += fmt::format("nothing of --case {} ran: {}\n", printable(part.pattern), printable(part.obstacle));
  }
  for (const std::string& entry : report.run.stale_entries) {
    text += fmt::format("stale known failure, which matches no case: {}\n", printable(entry));
  }
  if (const auto& shard = report.run.shard) {
    text += fmt::format("shard {}/{} only, of {} cases in all\n", shard->index, shard->count, shard->cases);
  }
  return text;
}

}  // namespace

std::string describe_run(const Report& report) {
  return describe_causes(causes_of(report)) + describe_totals(report);
}

std::string describe_totals(const Report& report) {
  const Summary summary = summarise(report);
  std::string verdict(name_of(report.verdict()));
  for (char& letter : verdict) letter = static_cast<char>(std::toupper(letter));
  const std::string known = report.count(Status::xfail) + report.count(Status::xpass) == 0
                                ? ""
                                : fmt::format(", {} failed as expected, {} passed unexpectedly",
                                              report.count(Status::xfail), report.count(Status::xpass));
  const auto outside = std::ranges::count(report.cases, true, &CaseResult::outside_domain);
  return fmt::format("\n{}\n{}{} on {}, in {:.1f} s\n{} passed, {} failed, {} skipped{}\n",
                     table_of(summary) + fusions_of(summary), caveats_of(report, summary), verdict,
                     report.run.emulated() ? "the EMULATOR, not on a GPU" : printable(report.run.device),
                     report.run.seconds, report.count(Status::pass), report.count(Status::fail),
                     report.count(Status::skip),
                     (outside > 0 ? fmt::format(" ({} outside its domain)", outside) : "") + known);
}

}  // namespace conformance
