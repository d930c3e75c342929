#include "harness/cli/command.hpp"

#include <fmt/core.h>
#include <malloc.h>

#include <algorithm>

#include "harness/bench/bench.hpp"
#include "harness/case/explore.hpp"
#include "harness/case/known_failures.hpp"
#include "harness/case/suite.hpp"
#include "harness/cli/model_cases.hpp"
#include "harness/cli/report_files.hpp"
#include "harness/cli/suite_run.hpp"
#include "harness/execute/foreign_code.hpp"
#include "harness/execute/implementation.hpp"
#include "harness/outside/outside_operator.hpp"
#include "harness/outside/traced_operator.hpp"
#include "harness/support/names.hpp"
#include "harness/workers/sharding.hpp"
#include "harness/workers/supervisor.hpp"
#include "harness/workers/worker.hpp"
#include "reference/model/operator.hpp"
#include "reports/text.hpp"

namespace conformance {
namespace {

/// Without starting a backend. The built-in kernels have every feature of every bundled operator.
RunInfo describe_builtin() {
  RunInfo run;
  run.operators = operator_ids();
  std::erase_if(run.operators, is_outside_operator);
  for (const std::string& id : run.operators) {
    for (const std::string& feature : find_operator(id)->signature().features())
      run.features[id].push_back(feature);
  }
  return run;
}

std::vector<std::filesystem::path> files_made_of_examples(const Options& options) {
  std::vector<std::filesystem::path> files;
  for (const std::string& path : options.references) {
    if (is_python_file(path))
      std::ranges::move(made_case_files(path, options.seed), std::back_inserter(files));
  }
  return files;
}

std::vector<Case> gather_cases(const Options& options) {
  mallopt(M_TOP_PAD, 16 << 20);  // Loading would otherwise grow the heap a few pages at a time.
  if (options.model) return cases_of_model(options);
  if (options.explore > 0) {
    const RunInfo run =
        options.impl == "builtin" ? describe_builtin() : Supervisor(options).start().value_or(RunInfo());
    std::vector<Case> cases = load_cases(files_made_of_examples(options));
    std::erase_if(cases, [&](const Case& item) { return std::ranges::count(run.operators, item.op) == 0; });
    std::ranges::move(explore(run.operators, options.selection, options.explore, options.exploration(run)),
                      std::back_inserter(cases));
    return cases;
  }
  if (!options.paths.empty()) return load_cases(options.paths, options.overrides);
  if (options.bench) return load_cases(bundled_cases("benchmarks/kernels"), options.overrides);
  std::vector<std::filesystem::path> files = files_made_of_examples(options);
  std::ranges::move(bundled_cases("cases"), std::back_inserter(files));
  return load_cases(files, options.overrides);
}

int run(Options options) {
  if (!options.list) withdraw_older_reports(options);
  load_outside_operators(options.references);
  for (const auto& [op, grade] : options.grades.by_operator) {
    if (find_operator(op) == nullptr)
      throw UsageError("--precision: " + unknown_name("operator", op, operator_ids()));
  }
  if (options.worker.threads > 0) return serve_as_worker(options, options.worker);
  if (options.sanitizer_batch) return run_sanitizer_batch(options, *options.sanitizer_batch);

  if (options.explore > 0 && !options.overrides.empty() && options.profile != Profile::bare_kernel)
    throw UsageError("with --explore, --let needs --profile kernel");
  if (options.bench && is_hosted_by_python(options.impl)) {
    throw UsageError("--bench times the built-in kernels and plugins only");
  }

  std::vector<Case> all = gather_cases(options);
  if (!options.list && !options.bench) return run_suite(options, std::move(all));
  // A bad file is reported here too, though nothing is excused.
  if (options.known_failures)
    static_cast<void>(KnownFailures(*options.known_failures, ids_of(all), backend_names()));
  std::vector<Case> cases = select_cases(std::move(all), options.selection);
  if (options.shard) cases = take_shard(std::move(cases), *options.shard);
  std::erase_if(cases, [](const Case& item) { return !item.obstacle.empty(); });
  if (options.bench && !options.list) return run_benchmarks(options, cases);
  for (const Case& item : cases) fmt::print("{}\n", printable(item.id));
  finish_standard_output();
  std::_Exit(0);  // Taking the cases apart again would add a fifth to the time.
}

int parse_and_run(int argc, char** argv) {
  try {
    return run(parse_options(argc, argv));
  } catch (const EarlyExit& early) {
    if (early.code != 0) std::ranges::for_each(early.report_paths, withdraw_report);
    return early.code;
  }
}

}  // namespace

int run_command(int argc, char** argv) {
  use_default_float_mode();
  try {
    const int code = parse_and_run(argc, argv);
    finish_standard_output();
    return code;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "conformance-run: %s\n", printable_lines(error.what()).c_str());
    return 2;
  }
}

}  // namespace conformance
