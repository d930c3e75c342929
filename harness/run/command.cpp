#include "harness/run/command.hpp"

#include <fmt/core.h>
#include <malloc.h>

#include "harness/bench/bench.hpp"
#include "harness/case/explore.hpp"
#include "harness/case/suite.hpp"
#include "harness/check/implementation.hpp"
#include "harness/outside/outside_operator.hpp"
#include "harness/run/bundled.hpp"
#include "harness/run/sharding.hpp"
#include "harness/run/suite_run.hpp"
#include "harness/run/supervisor.hpp"
#include "harness/run/worker.hpp"
#include "reference/operator.hpp"
#include "reports/text.hpp"

namespace conformance {
namespace {

std::vector<Case> gather_cases(const Options& options) {
  mallopt(M_TOP_PAD, 16 << 20);  // Loading would otherwise grow the heap a few pages at a time.
  if (options.explore > 0) {
    std::vector<std::string> operators = operator_ids();
    if (options.impl != "builtin") operators = Supervisor(options).start().value_or(RunInfo()).operators;
    // The built-in kernels have none for an outside operator.
    if (options.impl == "builtin") std::erase_if(operators, is_outside_operator);
    return explore(operators, options.selection, options.explore, options.seed);
  }
  return load_cases(options.paths.empty()
                        ? std::vector{bundled(options.bench ? "benchmarks/kernels" : "cases")}
                        : options.paths);
}

int run(Options options) {
  for (const std::string& reference : options.references) load_outside_operators(reference);
  if (options.worker_threads > 0) return serve_as_worker(options);
  if (options.sanitizer_batch) return run_sanitizer_batch(options, *options.sanitizer_batch);

  if (options.bench && is_hosted_by_python(options.impl)) {
    throw UsageError("--bench times the built-in kernels and plugins only");
  }

  std::vector<Case> all = gather_cases(options);
  const KnownFailures known =
      options.known_failures ? KnownFailures(*options.known_failures, all) : KnownFailures();
  std::vector<Case> cases = select_cases(std::move(all), options.selection);
  if (options.shard) cases = take_shard(std::move(cases), *options.shard);
  if (!options.list) return options.bench ? run_benchmarks(options, cases) : run_suite(options, cases, known);
  for (const Case& item : cases) fmt::print("{}\n", printable(item.id));
  // Taking the cases apart again would add a fifth to the time.
  std::_Exit(std::fflush(stdout) == 0 ? 0 : 2);
}

}  // namespace

int run_command(int argc, char** argv) {
  try {
    return run(parse_options(argc, argv));
  } catch (const EarlyExit& early) {
    return early.code;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "conformance-run: %s\n", printable_lines(error.what()).c_str());
    return 2;
  }
}

}  // namespace conformance
