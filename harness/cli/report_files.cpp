#include "harness/cli/report_files.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "harness/support/usage_error.hpp"
#include "reports/json_report.hpp"

namespace conformance {
namespace {

namespace fs = std::filesystem;

void refuse_to_overwrite(const fs::path& report, const Options& options, const std::vector<Case>& cases) {
  std::error_code absent;
  if (!fs::is_regular_file(report, absent)) return;
  std::set<std::string> inputs{options.impl, options.known_failures.value_or(""), options.model.value_or("")};
  inputs.insert(options.references.begin(), options.references.end());
  for (const Case& item : cases) {
    inputs.insert(item.file);
    for (const TensorDefinition& tensor : item.inputs) inputs.insert(tensor.file);
    for (const ExpectedValues& expected : item.expected) inputs.insert(expected.tensor.file);
  }
  if (std::ranges::any_of(inputs,
                          [&](const std::string& file) { return fs::equivalent(report, file, absent); })) {
    throw UsageError(
        fmt::format("the report would overwrite {}, which is an input of this run", report.string()));
  }
}

}  // namespace

void withdraw_older_reports(const Options& options) {
  for (const auto& path : {options.json, options.html, options.junit, options.markdown}) {
    if (path) withdraw_report(*path);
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
  add("--markdown", "Markdown", options.markdown, to_markdown);
  return printers;
}

}  // namespace conformance
