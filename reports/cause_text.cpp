// Causes as plain text and as Markdown.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "reports/case_text.hpp"
#include "reports/causes.hpp"
#include "reports/printer.hpp"
#include "reports/text.hpp"

namespace conformance {
namespace {

constexpr std::size_t most_in_full = 8;

/// A Markdown block in which nothing is markup.
std::string as_block(const std::string& text) {
  std::string result;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) result += "    " + line + "\n";
  return result;
}

std::string other_cases(const Cause& cause) {
  constexpr std::size_t most_named = 3;
  std::string text;
  for (std::size_t i = 1; i < std::min(cause.cases.size(), most_named + 1); ++i)
    text += fmt::format("FAIL {}\n", printable(cause.cases[i]->id));
  if (cause.cases.size() > most_named + 1)
    text += fmt::format("and {} more, which -v and the reports show\n", cause.cases.size() - most_named - 1);
  return text;
}

}  // namespace

std::string headline_of(const Cause& cause) {
  return fmt::format("{}: {} ({}), in {} {}", cause.op, cause.what, cause.check, cause.count,
                     cause.count == 1 ? "case" : "cases");
}

std::string condition_text(const Cause& cause) {
  return cause.passing_alike == 0 ? cause.when
                                  : fmt::format("{}; {} such {}", cause.when, cause.passing_alike,
                                                cause.passing_alike == 1 ? "case passes" : "cases pass");
}

std::string example_text(const Cause& cause) {
  CaseResult example = *cause.cases.front();
  std::set<std::string> others;
  std::erase_if(example.checks, [&](const Check& check) {
    if (check.status == Status::fail && check.name != cause.check) others.insert(check.name);
    return check.name != cause.check;
  });
  if (!others.empty()) {
    example.message +=
        fmt::format("{}it also fails {}", example.message.empty() ? "" : "; ", fmt::join(others, ", "));
  }
  return describe_case(example, false);
}

std::string describe_causes(const std::vector<Cause>& causes) {
  std::string text;
  for (std::size_t i = 0; i < causes.size(); ++i) {
    const Cause& cause = causes[i];
    text += fmt::format("\nCause {} of {}. {}\n  when: {}\n", i + 1, causes.size(),
                        printable(headline_of(cause)), printable(condition_text(cause)));
    if (!cause.advice.empty()) text += fmt::format("  next: {}\n", cause.advice);
    text += i < most_in_full ? example_text(cause) + other_cases(cause)
                             : fmt::format("FAIL {}\n", printable(cause.example));
  }
  return text;
}

// Short enough for a comment on a pull request.
std::string to_markdown(const Report& report) {
  const std::vector<Cause> causes = causes_of(report);
  std::string text = fmt::format(
      "<!-- conformance report -->\n## {}: {} passed, {} failed, {} skipped\n\n{} on {}\n",
      name_of(report.verdict()), report.count(Status::pass), report.count(Status::fail),
      report.count(Status::skip), markdown_code(report.run.impl),
      report.run.emulated() ? "the **emulator**, not on a GPU" : markdown_code(report.run.device));
  for (std::size_t i = 0; i < causes.size(); ++i) {
    const Cause& cause = causes[i];
    text += fmt::format("\n### {}: {}\n\n- Cases: {}, by the check {}\n- When: {}\n", markdown_code(cause.op),
                        cause.what, cause.count, markdown_code(cause.check),
                        markdown_code(condition_text(cause)));
    if (!cause.advice.empty()) text += fmt::format("- Next: {}\n", markdown_code(cause.advice));
    text += "\nIts smallest case:\n\n" +
            as_block(i < most_in_full ? example_text(cause) : printable(cause.example));
  }
  return text + "\n### Totals\n" + as_block(describe_totals(report));
}

}  // namespace conformance
