#include <gtest/gtest.h>

#include <algorithm>

#include "harness/workers/sanitize.hpp"
#include "reports/json_report.hpp"
#include "reports/text.hpp"

namespace conformance {
namespace {

Report report_of(const std::vector<Status>& statuses) {
  Report report;
  for (const Status status : statuses) report.cases.emplace_back().status = status;
  return report;
}

TEST(Report, ExitCodes) {
  EXPECT_EQ(report_of({Status::pass, Status::skip, Status::xfail}).exit_code(), 0);
  EXPECT_EQ(report_of({Status::pass, Status::fail}).exit_code(), 1);
  EXPECT_EQ(report_of({Status::pass, Status::xpass}).exit_code(), 1);
  EXPECT_EQ(report_of({Status::skip}).exit_code(), 2);
  Report cut_short = report_of({Status::pass});
  cut_short.run.complete = false;
  EXPECT_EQ(cut_short.exit_code(), 2);
}

TEST(Report, JsonRoundTripsAndSurvivesBadText) {
  Report report = report_of({Status::fail});
  report.run.hardware = "gpu";
  report.run.seed = ~std::uint64_t{0};
  report.cases[0].log = "not UTF-8: \xFF";
  report.cases[0].checks.push_back(
      {.name = "canaries", .status = Status::fail, .memory = MemoryFinding{"start", -4}});
  const std::string text = to_json_text(report);
  const Report again = report_from_json(text);
  EXPECT_EQ(to_json_text(again), text);
  EXPECT_EQ(again.run.seed, report.run.seed);
  EXPECT_EQ(again.cases[0].checks[0].memory.value_or(MemoryFinding{}).offset, -4);
  EXPECT_THROW(report_from_json(text.substr(0, text.size() / 2)), std::runtime_error);
}

TEST(Text, ShellWordsStayWords) {
  EXPECT_EQ(shell_command({"a/b=1,c", "", "it's $x", "\\\n'"}), R"(a/b=1,c '' 'it'\''s $x' $'\\\x0a\'')");
}

std::vector<Status> sanitized(const std::function<bool(std::span<const std::size_t>)>& has_race) {
  std::vector<CaseResult> results = report_of(std::vector(6, Status::pass)).cases;
  const SanitizerRun run = [&](const std::string& tool, std::span<const std::size_t> indices) {
    return tool == "racecheck" && has_race(indices) ? std::optional<std::string>("a race") : std::nullopt;
  };
  sanitize(run, std::vector<std::size_t>{0, 1, 2, 3, 4, 5}, 2, results);
  std::vector<Status> statuses;
  for (const CaseResult& result : results) {
    EXPECT_EQ(result.checks.size(), 3U);
    EXPECT_EQ(result.log, result.status == Status::fail ? "a race\n" : "");
    statuses.push_back(result.status);
  }
  return statuses;
}

TEST(Sanitize, FindingsReachTheirCases) {
  using enum Status;
  const auto has = [](std::span<const std::size_t> indices, std::size_t index) {
    return std::ranges::count(indices, index) > 0;
  };
  EXPECT_EQ(sanitized([&](auto indices) { return has(indices, 1) || has(indices, 5); }),
            (std::vector{pass, fail, pass, pass, pass, fail}));
  EXPECT_EQ(sanitized([&](auto indices) { return has(indices, 0) && has(indices, 2); }),
            (std::vector{fail, fail, fail, pass, pass, pass}));
}

}  // namespace
}  // namespace conformance
