#include "harness/run/suite_run.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <ctime>

#include "harness/check/case_check.hpp"
#include "harness/run/sanitize.hpp"
#include "harness/run/sharding.hpp"
#include "harness/run/supervisor.hpp"
#include "harness/shrink/shrink.hpp"
#include "harness/usage_error.hpp"
#include "reports/json_report.hpp"
#include "reports/printer.hpp"
#include "reports/text.hpp"

namespace conformance {
namespace {

namespace fs = std::filesystem;

std::string utc_now() {
  const std::time_t now = std::time(nullptr);
  std::tm fields{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&now, &fields));
  return text.data();
}

void refuse_to_overwrite(const fs::path& report, const Options& options, const std::vector<Case>& cases) {
  std::error_code absent;
  if (!fs::is_regular_file(report, absent)) return;
  const auto is_report = [&](const fs::path& file) { return fs::equivalent(report, file, absent); };
  if (is_report(options.impl) || is_report(options.known_failures.value_or("")) ||
      std::ranges::any_of(options.references, is_report) ||
      std::ranges::any_of(cases, is_report, &Case::file)) {
    throw UsageError(
        fmt::format("the report would overwrite {}, which is an input of this run", report.string()));
  }
}

std::vector<std::unique_ptr<Printer>> make_printers(const Options& options, const std::vector<Case>& cases) {
  std::vector<std::unique_ptr<Printer>> printers;
  printers.push_back(make_console_printer(options.verbose));
  std::map<fs::path, std::string> taken;
  const auto add = [&](const char* flag, const char* kind, const std::optional<fs::path>& path,
                       std::string (*render)(const Report&)) {
    if (!path) return;
    refuse_to_overwrite(*path, options, cases);
    if (const auto [other, is_new] = taken.emplace(fs::absolute(*path).lexically_normal(), flag); !is_new) {
      throw UsageError(fmt::format("{} and {} name the same file", other->second, flag));
    }
    printers.push_back(make_file_printer(kind, *path, render));
  };
  add("--json", "JSON", options.json, to_json_text);
  add("--html", "HTML", options.html, to_html);
  add("--junit", "JUnit", options.junit, to_junit);
  return printers;
}

class SuiteRun {
 public:
  SuiteRun(Options options, const std::vector<Case>& cases, const KnownFailures& known)
      : options_(std::move(options)),
        cases_(cases),
        known_(known),
        printers_(make_printers(options_, cases)) {
    for (const Case& item : cases) {
      report_.cases.emplace_back(blank_result(item)).message = "the run ended before this case did";
    }
  }

  int run() {
    defer_interrupts();
    const auto started = std::chrono::steady_clock::now();
    Supervisor supervisor(options_);
    describe_run(supervisor.start());
    const SanitizerRun sanitizer =
        options_.sanitize && !interrupted() ? make_sanitizer_run(options_, cases_) : nullptr;
    for (const auto& printer : printers_) printer->begin(report_.run, cases_.size());
    try {
      supervisor.run(cases_, runnable_cases(), [&](std::size_t index, CaseResult result) {
        accept(index, std::move(result));
        if (options_.fail_fast && report_.cases[index].status == Status::fail) supervisor.cancel();
      });
      if (options_.shrink) shrink_failures(supervisor);
      if (sanitizer) rerun_under(sanitizer);
      report_.run.complete = !interrupted();
      report_.run.device = supervisor.devices().value_or(report_.run.device);
    } catch (const std::runtime_error& error) {
      // What has been found so far is still worth its reports.
      fmt::print(stderr, "conformance-run: {}\n", printable(error.what()));
      report_.run.complete = false;
    }
    report_.run.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
    return write_reports() ? report_.exit_code() : 2;
  }

 private:
  void describe_run(const std::optional<RunInfo>& from_worker) {
    RunInfo& run = report_.run;
    run.backend = options_.backend;
    run.device = "no device";
    run = from_worker.value_or(run);
    options_.backend = run.backend;
    run.impl = options_.impl;
    run.seed = options_.seed;
    run.precision = name_of(options_.grade);
    run.versions["conformance"] = CONFORMANCE_VERSION;
    run.started = utc_now();
    run.stale_entries = known_.stale();
    run.shard = options_.shard;
  }

  /// Huge cases take the emulator and the sanitizer hours, so there they must be asked for.
  bool too_slow(const Case& item) const {
    return item.has_tag("huge") && std::ranges::count(options_.selection.tags, "huge") == 0;
  }

  std::vector<std::size_t> runnable_cases() {
    std::vector<std::size_t> indices;
    for (std::size_t index = 0; index < cases_.size(); ++index) {
      if (report_.run.backend != "cuda" && too_slow(cases_[index])) {
        CaseResult skipped = blank_result(cases_[index]);
        skipped.message = "without a GPU, huge cases run only with --tag huge";
        accept(index, std::move(skipped));
      } else {
        indices.push_back(index);
      }
    }
    if (options_.fail_fast) {
      std::ranges::stable_sort(indices, {}, [&](std::size_t index) { return cost_of(cases_[index]); });
    }
    return indices;
  }

  void accept(std::size_t index, CaseResult result) {
    if (options_.fail_on_weak && !result.weak.empty()) {
      result.status = Status::fail;
      result.checks.push_back({"strength", Status::fail, "the case is weak: " + result.weak});
    }
    if (result.status == Status::fail) result.reproduce = options_.reproduce_command(cases_[index]);
    report_.cases[index] = std::move(result);
    if (!options_.sanitize || !wants_sanitizer(index)) announce(index);
  }

  void announce(std::size_t index) {
    known_.apply(report_.cases[index], report_.run.backend);
    for (const auto& printer : printers_) printer->add(report_.cases[index]);
  }

  // A case that has failed already is left out: it might hang.
  bool wants_sanitizer(std::size_t index) const {
    return report_.cases[index].status == Status::pass && !too_slow(cases_[index]);
  }

  void rerun_under(const SanitizerRun& sanitizer) {
    std::vector<std::size_t> indices;
    for (std::size_t index = 0; index < cases_.size(); ++index) {
      if (wants_sanitizer(index)) {
        indices.push_back(index);
      } else if (report_.cases[index].status == Status::pass) {
        report_.cases[index].checks.push_back(
            {"memcheck", Status::skip, "huge cases are sanitized only with --tag huge"});
      }
    }
    fmt::print(stderr, "Rerunning {} cases under compute-sanitizer.\n", indices.size());
    sanitize(sanitizer, indices, options_.jobs > 0 ? options_.jobs : 3, report_.cases);
    for (const std::size_t index : indices) {
      if (report_.cases[index].status == Status::fail) {
        report_.cases[index].reproduce = options_.reproduce_command(cases_[index]);
      }
      announce(index);
    }
  }

  // One for each operator and check, since further ones mostly show the same fault.
  void shrink_failures(Supervisor& supervisor) {
    std::set<std::pair<std::string, std::string>> seen;
    for (std::size_t index = 0; index < cases_.size() && !interrupted(); ++index) {
      CaseResult& result = report_.cases[index];
      const auto check = std::ranges::find(result.checks, Status::fail, &Check::status);
      if (result.status != Status::fail || !seen.emplace(result.op, check->name).second) continue;
      const Shrunk shrunk =
          shrink(cases_[index], *check, options_.seed, options_.shrink_folder,
                 [&](const Case& item, Manner manner) { return supervisor.run_one(item, manner); });
      result.shrunk = shrunk.file.string();
      fmt::print("shrink {}: {}\n", printable(result.id), printable(shrunk.summary));
      if (!result.shrunk.empty()) fmt::print("  reproduce: {}\n", options_.command_for(shrunk.file));
    }
  }

  bool write_reports() const {
    bool written = true;
    for (const auto& printer : printers_) {
      try {
        printer->end(report_);
      } catch (const std::runtime_error& error) {
        fmt::print(stderr, "conformance-run: {}\n", printable(error.what()));
        written = false;
      }
    }
    return written;
  }

  Options options_;
  const std::vector<Case>& cases_;
  const KnownFailures& known_;
  std::vector<std::unique_ptr<Printer>> printers_;
  Report report_;
};

}  // namespace

int run_suite(Options options, const std::vector<Case>& cases, const KnownFailures& known) {
  return SuiteRun(std::move(options), cases, known).run();
}

}  // namespace conformance
