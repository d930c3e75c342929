#include "harness/cli/model_cases.hpp"

#include <fmt/core.h>

#include <boost/algorithm/string/replace.hpp>
#include <thread>

#include "harness/case/suite.hpp"
#include "harness/support/bundled.hpp"
#include "harness/support/process.hpp"
#include "harness/support/usage_error.hpp"
#include "reports/text.hpp"

namespace conformance {
namespace {

namespace fs = std::filesystem;

void write_case_files(const Options& options, const fs::path& folder) {
  std::vector<std::string> command = python_command("conformance.onnx.from_model");
  command.insert(command.end(), {*options.model, folder});
  command.insert(command.end(), options.model_sizes.begin(), options.model_sizes.end());
  Process reader(command, {});
  while (!reader.has_ended()) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  reader.stop();
  if (!reader.succeeded()) throw UsageError("no cases could be made of " + options.model->string());
}

}  // namespace

std::vector<Case> cases_of_model(const Options& options) {
  const TemporaryFolder temporary;
  const fs::path folder = options.saved_cases.value_or(temporary.path());
  if (!fs::create_directories(folder) && !fs::is_empty(folder))
    throw UsageError(fmt::format("--save-cases: {} is not empty", folder.string()));
  write_case_files(options, folder);
  std::vector<Case> cases;
  for (const fs::path& file : std::set<fs::path>(fs::directory_iterator(folder), {})) {
    try {
      std::ranges::move(load_cases({file}, {}), std::back_inserter(cases));
    } catch (const UsageError& error) {
      const std::string cause =
          boost::replace_first_copy(std::string(error.what()), file.string(), file.filename().string());
      fmt::print(stderr, "left out: {}\n", printable(cause));
      fs::remove(file);
    }
  }
  if (cases.empty()) throw UsageError(options.model->string() + " has no node that can be tested");
  return cases;
}

}  // namespace conformance
