#include <fmt/core.h>

#include "harness/bench/bench.hpp"
#include "harness/case/suite.hpp"
#include "harness/run/process.hpp"
#include "harness/run/suite_run.hpp"
#include "harness/run/worker.hpp"
#include "reports/text.hpp"

namespace conformance {
namespace {

namespace fs = std::filesystem;

/// Beside the program's own folder if it is in a checkout, so that a checkout can be moved.
fs::path bundled(const char* folder) {
  for (const fs::path& root :
       {own_executable().parent_path().parent_path(), fs::path(CONFORMANCE_SOURCE_DIR)}) {
    if (fs::exists(root / "cases" / "case.schema.json")) return root / folder;
  }
  throw UsageError("the bundled cases are not found; name a case file or folder");
}

int run(const Options& options) {
  if (options.worker_threads > 0) return serve_as_worker(options);
  if (options.sanitizer_batch) return run_sanitizer_batch(options, *options.sanitizer_batch);

  const std::vector<Case> cases = select_cases(
      load_cases(options.paths.empty() ? std::vector{bundled(options.bench ? "benchmarks/kernels" : "cases")}
                                       : options.paths),
      options.selection);
  if (!options.list) return options.bench ? run_benchmarks(options, cases) : run_suite(options, cases);
  for (const Case& item : cases) fmt::print("{}\n", printable(item.id));
  return 0;
}

}  // namespace
}  // namespace conformance

int main(int argc, char** argv) {
  try {
    return conformance::run(conformance::parse_options(argc, argv));
  } catch (const conformance::EarlyExit& early) {
    return early.code;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "conformance-run: %s\n", conformance::printable(error.what()).c_str());
    return 2;
  }
}
