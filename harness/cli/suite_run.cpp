#include "harness/cli/suite_run.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <ctime>

#include "device/runtime/backends.hpp"
#include "device/runtime/gpu_presence.hpp"
#include "harness/case/known_failures.hpp"
#include "harness/case/suite.hpp"
#include "harness/cli/report_files.hpp"
#include "harness/outside/outside_operator.hpp"
#include "harness/procedure/blank_result.hpp"
#include "harness/procedure/facts.hpp"
#include "harness/shrink/shrink.hpp"
#include "harness/workers/deadly_causes.hpp"
#include "harness/workers/earlier_cases.hpp"
#include "harness/workers/sanitize.hpp"
#include "harness/workers/sharding.hpp"
#include "harness/workers/supervisor.hpp"
#include "reports/text.hpp"

namespace conformance {
namespace {

class SuiteRun {
 public:
  SuiteRun(Options options, std::vector<Case> loaded)
      : options_(std::move(options)),
        known_(options_.known_failures
                   ? KnownFailures(*options_.known_failures, ids_of(loaded), backend_names())
                   : KnownFailures()),
        printers_(make_printers(options_, loaded)) {
    for (const std::string& pattern : options_.selection.patterns)
      requested_[pattern] = ids_matching(loaded, pattern);
    cases_ = select_cases(std::move(loaded), options_.selection);
    // What the other filters leave out, the user has not asked for after all.
    std::erase_if(requested_, [&](const auto& entry) {
      return std::ranges::none_of(cases_, [&](const Case& item) { return entry.second.contains(item.id); });
    });
    if (options_.shard) cases_ = take_shard(std::move(cases_), *options_.shard);
    for (const Case& item : cases_) {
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
      run_cases(supervisor);
      if (options_.shrink) shrink_failures(supervisor);
      if (sanitizer) rerun_under(sanitizer);
      report_.run.complete = !interrupted() && !supervisor.lost_a_verdict();
      report_.run.device = supervisor.devices().value_or(report_.run.device);
    } catch (const std::runtime_error& error) {
      // What has been found so far is still worth its reports.
      fmt::print(stderr, "conformance-run: {}\n", printable(error.what()));
      report_.run.complete = false;
    }
    report_.run.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
    count_requested();
    return write_reports() ? report_.exit_code() : 2;
  }

 private:
  bool tests_a_kernel() const { return options_.profile == Profile::bare_kernel; }

  void run_cases(Supervisor& supervisor) {
    EarlierCases earlier_cases(options_, cases_);
    DeadlyCauses deadly;
    if (tests_a_kernel()) {
      supervisor.left_out = [&](std::size_t index) {
        CaseResult blank = blank_result(cases_[index]);
        blank.facts = facts_of(cases_[index], options_.seed);
        return deadly.plan(blank);
      };
    }
    bool cancelled = false;
    std::vector<std::size_t> pending = runnable_cases();
    for (int attempt = 1; !pending.empty() && !cancelled && !interrupted(); ++attempt) {
      std::vector<std::pair<std::size_t, Case>> redrawn;
      supervisor.run(
          cases_, std::exchange(pending, {}), [&](std::size_t index, CaseResult result, auto earlier) {
            if (std::optional<Case> other =
                    result.outside_domain ? another_draw(cases_[index], attempt) : std::nullopt) {
              redrawn.emplace_back(index, std::move(*other));
              return;
            }
            if (result.status == Status::fail && !result.facts)
              result.facts = facts_of(cases_[index], options_.seed);
            if (is_unexpected_failure(result))
              add_command(index, earlier_cases.needed_for(index, result, earlier), result);
            accept(index, std::move(result));
            if (tests_a_kernel()) deadly.note(report_.cases[index]);
            cancelled = cancelled || (options_.fail_fast && report_.cases[index].status == Status::fail);
            if (cancelled) supervisor.cancel();
          });
      for (auto& [index, item] : redrawn) {
        cases_[index] = std::move(item);
        pending.push_back(index);
      }
    }
    supervisor.left_out = nullptr;
  }

  /// For an explored case that was outside a kernel's domain. Chance gets the first attempts, unless --let
  /// gives sizes.
  std::optional<Case> another_draw(const Case& item, int attempt) {
    constexpr int by_chance = 30;
    constexpr int from_the_suite = 100;
    if (options_.explore == 0 || item.has_tag("made") || !tests_a_kernel() ||
        attempt > by_chance + from_the_suite)
      return std::nullopt;
    const Exploration exploration = options_.exploration(report_.run);
    if (attempt <= by_chance && options_.overrides.empty()) return draw_again(item, attempt, exploration);
    if (models_.empty()) models_ = load_cases(bundled_cases("cases"), options_.overrides);
    const std::optional<Case> alike = draw_like(item, attempt, models_, exploration);
    return alike ? alike : draw_again(item, attempt, exploration);
  }

  void describe_run(const std::optional<RunInfo>& from_worker) {
    RunInfo& run = report_.run;
    run.backend = options_.backend;
    run.device = "no device";
    run = from_worker.value_or(run);
    if (options_.backend == "auto" && options_.impl == "builtin" && run.emulated() && has_nvidia_gpu()) {
      std::fputs(
          "conformance-run: WARNING: this machine has an NVIDIA GPU, but this build has no CUDA backend. "
          "Install the CUDA Toolkit and build again to use it.\n",
          stderr);
    }
    options_.backend = run.backend;
    run.impl = options_.impl;
    run.seed = options_.seed;
    run.precision = name_of(options_.grades.usual());
    run.versions["conformance"] = CONFORMANCE_VERSION;
    run.started = utc_now();
    run.stale_entries = known_.stale();
    run.shard = options_.shard;
    if (tests_a_kernel()) run.profile = "kernel";
    for (const auto& [name, value] : options_.overrides) run.variables[name] = value.dump();
    for (const Case& item : cases_) {
      if (tests_a_kernel() && std::ranges::count(run.operators, item.op) > 0)
        requested_[item.op].insert(item.id);
    }
  }

  void count_requested() {
    for (const auto& [pattern, ids] : requested_) {
      RequestedCases part{pattern};
      for (const CaseResult& result : report_.cases) {
        if (ids.contains(result.id)) part.add(result.status == Status::skip ? 0 : 1, result.message);
      }
      report_.run.requested.push_back(std::move(part));
    }
  }

  bool is_unexpected_failure(const CaseResult& result) const {
    if (result.status != Status::fail) return false;
    CaseResult excused = result;
    known_.apply(excused, report_.run.backend);
    return excused.status == Status::fail;
  }

  void add_command(std::size_t index, const std::optional<EarlierCases::Indices>& needed,
                   CaseResult& result) const {
    std::vector<const Case*> items;
    for (const std::size_t earlier : needed.value_or(EarlierCases::Indices()))
      items.push_back(&cases_[earlier]);
    if (!items.empty())
      result.message = "it fails only after other cases, so the implementation keeps state between calls";
    if (!needed) result.message = "in a new process it fails only by chance, if at all, as a race does";
    items.push_back(&cases_[index]);
    result.reproduce = options_.reproduce_command(items);
  }

  /// Large cases take the emulator and the sanitizer hours, so there they must be asked for.
  bool too_slow(const Case& item) const {
    return !item.size_tag().empty() && std::ranges::count(options_.selection.tags, item.size_tag()) == 0;
  }

  std::vector<std::size_t> runnable_cases() {
    std::vector<std::size_t> indices;
    for (std::size_t index = 0; index < cases_.size(); ++index) {
      const std::string& obstacle = cases_[index].obstacle;
      if (!obstacle.empty() || (!report_.run.on_gpu() && too_slow(cases_[index]))) {
        CaseResult skipped = blank_result(cases_[index]);
        skipped.message = obstacle.empty() ? fmt::format("without a GPU, {0} cases run only with --tag {0}",
                                                         cases_[index].size_tag())
                                           : "the values of --let do not suit the case";
        skipped.description = obstacle.empty() ? skipped.description : obstacle;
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
    add_lines(report_.run.lines, std::exchange(result.new_lines, {}));
    if (options_.fail_on_weak && !result.weak.empty()) {
      result.status = Status::fail;
      result.checks.push_back({"strength", Status::fail, "the case is weak: " + result.weak});
    }
    if (result.status == Status::fail && result.reproduce.empty()) {
      result.reproduce = options_.reproduce_command({&cases_[index]});
    }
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
            {"memcheck", Status::skip,
             fmt::format("{0} cases are sanitized only with --tag {0}", cases_[index].size_tag())});
      }
    }
    fmt::print(stderr, "Rerunning {} cases under compute-sanitizer.\n", indices.size());
    sanitize(sanitizer, indices, options_.jobs > 0 ? options_.jobs : 3, report_.cases);
    for (const std::size_t index : indices) {
      if (report_.cases[index].status == Status::fail) {
        report_.cases[index].reproduce = options_.reproduce_command({&cases_[index]});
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
                 [&](const Case& item, CaseMode mode) { return supervisor.run_one(item, mode); });
      result.shrunk = shrunk.file.string();
      fmt::print("shrink {}: {}\n", printable(result.id), printable(shrunk.summary));
      if (!result.shrunk.empty()) fmt::print("  reproduce: {}\n", options_.command_for({shrunk.file}));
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
  KnownFailures known_;
  std::vector<std::unique_ptr<Printer>> printers_;
  std::vector<Case> cases_;
  /// The bundled cases, once an exploration needs them.
  std::vector<Case> models_;
  /// The ids that each --case means, and for a kernel those of each of its operators.
  std::map<std::string, std::set<std::string>> requested_;
  Report report_;
};

}  // namespace

int run_suite(Options options, std::vector<Case> loaded) {
  return SuiteRun(std::move(options), std::move(loaded)).run();
}

}  // namespace conformance
