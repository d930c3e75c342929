#include "harness/emulate/program_report.hpp"

#include <fmt/format.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "harness/case/known_failures.hpp"

namespace conformance {
namespace {

using emulation_log::Record;

constexpr const char* launched_nothing = "it passed, but launched no kernel";

bool is_test(const CaseResult& result) { return !result.tags.empty(); }

/// And what was left out.
std::span<const CaseResult> findings_of(const Report& report) {
  return {report.cases.begin(), std::find_if(report.cases.begin(), report.cases.end() - 1, is_test)};
}

std::int64_t count_findings(const Report& report) {
  return std::ranges::count(findings_of(report), Status::fail, &CaseResult::status);
}

std::string counted(std::size_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string first_of(const std::vector<std::string>& names) {
  constexpr std::size_t most = 8;
  const std::size_t shown = std::min(names.size(), most);
  return fmt::format("{}{}", fmt::join(std::span(names).first(shown), ", "),
                     shown < names.size() ? fmt::format(" and {} more", names.size() - shown) : "");
}

CaseResult case_of(const std::string& program, std::string id, Status status, std::string message) {
  CaseResult result;
  result.id = std::move(id);
  result.op = std::filesystem::path(program).filename();
  result.status = status;
  result.message = std::move(message);
  return result;
}

CaseResult case_of(const std::string& program, const Record& finding) {
  CaseResult result = case_of(program, finding.name, Status::fail, "");
  result.description = finding.count == 1 ? "once" : fmt::format("{} times", finding.count);
  result.checks = {{finding.name.substr(0, finding.name.find('/')), Status::fail,
                    fmt::format("{} ({})", finding.message, result.description)}};
  return result;
}

CaseResult case_of(const Test& test, const Report& report) {
  CaseResult result = case_of(test.name.substr(0, test.name.find("::")), test.name, Status::skip, "");
  result.tags = {"test"};
  std::vector<std::string> kernels;
  for (const Record& record : test.records) {
    const auto own = std::ranges::find(report.cases, record.name, &CaseResult::id);
    if (record.kind == Record::launch) {
      kernels.push_back(record.name);
      result.launched.push_back(std::ranges::find(report.run.kernels, record.name) -
                                report.run.kernels.begin());
    } else if (record.kind == Record::left_out) {
      result.message = record.message;
    } else if (own->status == Status::fail) {
      result.checks.push_back(case_of("", record).checks.front());
    }
  }
  result.description = kernels.empty() ? "" : fmt::format("It launched {}.", fmt::join(kernels, ", "));
  if (result.checks.empty() && result.message.empty() && test.end == "failed")
    result.checks = {{"exit", Status::fail, "the test has failed by its own checks"}};
  if (!result.checks.empty()) result.status = Status::fail;
  if (result.checks.empty() && result.message.empty()) {
    result.message = test.end == "skipped" ? "pytest skipped it" : kernels.empty() ? launched_nothing : "";
    result.status = result.message.empty() ? Status::pass : Status::skip;
  }
  return result;
}

/// What a suite has covered.
std::vector<std::string> coverage_of(const Report& report) {
  std::vector<std::string> lines, idle;
  if (!report.run.kernels.empty())
    lines.push_back(fmt::format("{} ran: {}", counted(report.run.kernels.size(), "kernel"),
                                first_of(report.run.kernels)));
  for (const FileLines& file : report.partly_reached_files())
    lines.push_back(fmt::format("no test reached {}:{}", file.file, file.unreached_ranges()));
  for (const CaseResult& result : report.cases) {
    if (result.message == launched_nothing) idle.push_back(result.id);
  }
  if (!idle.empty())
    lines.push_back(fmt::format("{} launched no kernel: {}", counted(idle.size(), "test"), first_of(idle)));
  return lines;
}

/// Empty if it has succeeded.
std::string end_of(int status) {
  if (WIFSIGNALED(status)) return fmt::format("ended by a signal: {}", strsignal(WTERMSIG(status)));
  return WEXITSTATUS(status) == 0 ? "" : fmt::format("exited with {}", WEXITSTATUS(status));
}

CaseResult case_of_the_program(const Report& report, const ProgramRun& run, const std::string& program,
                               bool is_fast) {
  const auto has = [&](Record::Kind kind) {
    return std::ranges::count(run.records, kind, &Record::kind) > 0;
  };
  const std::string end = end_of(run.status);
  CaseResult result = case_of(program, "program", Status::skip, end);
  for (std::int64_t i = 0; i < std::ssize(report.run.kernels); ++i) result.launched.push_back(i);
  result.description =
      report.run.kernels.empty() ? "" : fmt::format("It launched {}.", fmt::join(report.run.kernels, ", "));
  if (report.count(Status::fail) > 0) {
    result.message = end.empty() ? "it has findings" : end;
  } else if (has(Record::left_out) || has(Record::fault)) {
    result.message = "not judged, since the interpreter could not run all of it";
  } else if (!has(Record::launch)) {
    result.message =
        fmt::format("not judged, since it {} before it launched any kernel", end.empty() ? "ended" : end);
  } else if (end.empty()) {
    result.status = Status::pass;
    result.checks = {{"race", is_fast ? Status::skip : Status::pass,
                      is_fast ? "--fast leaves out global memory and streams" : ""},
                     {"unwritten"}};
  } else {
    result.status = Status::fail;
    result.checks = {{"exit", Status::fail, "it " + end}};
  }
  return result;
}

}  // namespace

Report report_of(const ProgramRun& run, const std::string& program, const std::string& known_failures,
                 bool is_fast) {
  Report report;
  report.run = {.backend = "ptx",
                .device = "PTX interpreter (no GPU)",
                .impl = program,
                .precision = "standard",
                .versions = {{"conformance", CONFORMANCE_VERSION}},
                .started = {},
                .hardware = "emulated"};
  std::vector<std::string> ids;
  for (const Record& record : run.records) {
    if (record.kind == Record::launch) {
      report.run.kernels.push_back(record.name);
    } else if (record.kind == Record::left_out) {
      report.cases.push_back(case_of(program, fmt::format("left_out/{}", report.count(Status::skip) + 1),
                                     Status::skip, record.message));
    } else {
      report.cases.push_back(case_of(program, record));
      ids.push_back(record.name);
    }
  }
  if (!known_failures.empty()) {
    const KnownFailures known(known_failures, ids, {});
    for (CaseResult& result : report.cases) known.apply(result, report.run.backend);
    report.run.stale_entries = known.stale();
  }
  report.run.lines = run.lines;
  std::vector<CaseResult> tests;
  tests.reserve(run.tests.size());
  for (const Test& test : run.tests) tests.push_back(case_of(test, report));
  std::ranges::move(tests, std::back_inserter(report.cases));
  const bool has_findings = report.count(Status::fail) > 0;
  report.cases.push_back(case_of_the_program(report, run, program, is_fast));
  report.run.complete = has_findings || report.cases.back().status != Status::skip;
  return report;
}

std::vector<std::string> summary_of(const Report& report) {
  std::vector<std::string> lines;
  if (std::ranges::any_of(report.cases, is_test)) lines = coverage_of(report);
  for (const CaseResult& result : findings_of(report)) {
    if (result.status == Status::fail) lines.push_back(fmt::format("{}, {}", result.id, result.description));
    if (result.status == Status::xfail)
      lines.push_back(
          fmt::format("{}, {}, is a known failure: {}", result.id, result.description, result.message));
  }
  for (const std::string& entry : report.run.stale_entries)
    lines.push_back("no finding matches the known failure " + entry);
  const std::int64_t findings = count_findings(report);
  if (findings > 0) lines.push_back(counted(findings, "finding"));
  if (findings == 0 && report.cases.back().status != Status::pass)
    lines.push_back(report.cases.back().message);
  return lines;
}

std::vector<std::string> unwaived(const std::vector<std::string>& findings,
                                  const std::string& known_failures) {
  ProgramRun run;
  for (const std::string& name : findings) run.records.push_back({Record::finding, name});
  const Report report = report_of(run, "", known_failures, false);
  std::vector<std::string> names;
  for (const CaseResult& result : findings_of(report)) {
    if (result.status == Status::fail) names.push_back(result.id);
  }
  return names;
}

int exit_code_of(const Report& report, const ProgramRun& run) {
  if (count_findings(report) > 0) return 1;
  if (!report.run.complete) return 2;
  return WIFSIGNALED(run.status) ? 128 + WTERMSIG(run.status) : WEXITSTATUS(run.status);
}

}  // namespace conformance
