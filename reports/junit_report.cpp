// A suite for each operator. CI systems know no expected failure, so that is a skip.
#include <fmt/core.h>

#include <algorithm>

#include "reports/case_text.hpp"
#include "reports/causes.hpp"
#include "reports/printer.hpp"
#include "reports/summary.hpp"
#include "reports/text.hpp"

namespace conformance {
namespace {

/// `cause` is null unless the case has failed.
std::string outcome_of(const CaseResult& result, const Cause* cause) {
  if (result.status == Status::pass) return {};
  if (result.status == Status::skip || result.status == Status::xfail) {
    return fmt::format(R"(<skipped message="{}{}"/>)",
                       result.status == Status::xfail ? "known failure: " : "", xml_text(result.message));
  }
  if (cause == nullptr) {
    return fmt::format(R"(<failure type="{}" message="{}">{}</failure>)", name_of(result.status),
                       xml_text(result.message), xml_text(describe_case(result, false)));
  }
  const auto check = std::ranges::find(result.checks, Status::fail, &Check::status);
  return fmt::format(R"(<failure type="{}" message="{}">{}. When: {}&#10;{}</failure>)",
                     xml_text(check->name), xml_text(check->message), xml_text(headline_of(*cause)),
                     xml_text(condition_text(*cause)), xml_text(describe_case(result, false)));
}

std::string why_no_verdict(const Report& report) {
  if (report.verdict() == Verdict::incomplete) return "the run is incomplete";
  if (report.verdict() == Verdict::nothing_ran) return "no case ran";
  const RequestedCases first = report.untested().front();
  return fmt::format("nothing of --case {} ran: {}", first.pattern, first.obstacle);
}

struct Suite {
  StatusCounts statuses;
  std::int64_t errors = 0;
  double seconds = 0;
  std::string cases;

  void add(const CaseResult& result) {
    ++statuses[result.status];
    seconds += result.seconds;
  }

  std::string totals() const {
    const std::int64_t failures = statuses[Status::fail] + statuses[Status::xpass];
    const std::int64_t skipped = statuses[Status::skip] + statuses[Status::xfail];
    return fmt::format(R"(tests="{}" failures="{}" errors="{}" skipped="{}" time="{:.3f}")",
                       statuses[Status::pass] + failures + skipped + errors, failures, errors, skipped,
                       seconds);
  }
};

}  // namespace

std::string to_junit(const Report& report) {
  const std::vector<Cause> causes = causes_of(report);
  std::map<const CaseResult*, const Cause*> cause_of;
  for (const Cause& cause : causes) {
    for (const CaseResult* result : cause.cases) cause_of[result] = &cause;
  }
  Suite whole;
  std::map<std::string, Suite> suites;
  for (const CaseResult& result : report.cases) {
    whole.add(result);
    Suite& suite = suites[result.op];
    suite.add(result);
    suite.cases += fmt::format("    <testcase classname=\"{}\" name=\"{}\" time=\"{:.3f}\">{}</testcase>\n",
                               xml_text(result.op), xml_text(result.id), result.seconds,
                               outcome_of(result, cause_of[&result]));
  }
  // Otherwise a run that was cut short would look green.
  if (report.exit_code() == 2) {
    Suite& suite = suites["conformance-run"];
    whole.errors = suite.errors = 1;
    suite.cases += fmt::format(
        "    <testcase classname=\"conformance-run\" name=\"run\"><error message=\"{}\"/></testcase>\n",
        xml_text(why_no_verdict(report)));
  }

  const RunInfo& run = report.run;
  std::string properties;
  for (const auto& [name, value] : {std::pair{"backend", run.backend},
                                    {"device", run.device},
                                    {"impl", run.impl},
                                    {"precision", run.precision},
                                    {"seed", std::to_string(run.seed)}}) {
    properties += fmt::format(R"(<property name="{}" value="{}"/>)", name, xml_text(value));
  }
  std::string text =
      fmt::format("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"conformance on {}\" {}>\n",
                  xml_text(run.device), whole.totals());
  if (!causes.empty()) {
    text += fmt::format("  <testsuite name=\"causes\" {}>\n    <system-out>{}</system-out>\n  </testsuite>\n",
                        Suite().totals(), xml_text(describe_causes(causes)));
  }
  for (const auto& [op, suite] : suites) {
    text +=
        fmt::format("  <testsuite name=\"{} [{}]\" {}>\n    <properties>{}</properties>\n{}  </testsuite>\n",
                    xml_text(op), xml_text(run.backend), suite.totals(), properties, suite.cases);
  }
  return text + "</testsuites>\n";
}

}  // namespace conformance
