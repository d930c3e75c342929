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

std::span<const CaseResult> all_but_the_program(const Report& report) {
  return std::span(report.cases).first(report.cases.size() - 1);
}

std::int64_t count_findings(const Report& report) {
  return std::ranges::count(all_but_the_program(report), Status::fail, &CaseResult::status);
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
  const bool has_findings = report.count(Status::fail) > 0;
  report.cases.push_back(case_of_the_program(report, run, program, is_fast));
  report.run.complete = has_findings || report.cases.back().status != Status::skip;
  return report;
}

std::vector<std::string> summary_of(const Report& report) {
  std::vector<std::string> lines;
  for (const CaseResult& result : all_but_the_program(report)) {
    if (result.status == Status::fail) lines.push_back(fmt::format("{}, {}", result.id, result.description));
    if (result.status == Status::xfail)
      lines.push_back(
          fmt::format("{}, {}, is a known failure: {}", result.id, result.description, result.message));
  }
  for (const std::string& entry : report.run.stale_entries)
    lines.push_back("no finding matches the known failure " + entry);
  const std::int64_t findings = count_findings(report);
  if (findings > 0) lines.push_back(fmt::format("{} {}", findings, findings == 1 ? "finding" : "findings"));
  if (findings == 0 && report.cases.back().status != Status::pass)
    lines.push_back(report.cases.back().message);
  return lines;
}

int exit_code_of(const Report& report, const ProgramRun& run) {
  if (count_findings(report) > 0) return 1;
  if (!report.run.complete) return 2;
  return WIFSIGNALED(run.status) ? 128 + WTERMSIG(run.status) : WEXITSTATUS(run.status);
}

}  // namespace conformance
