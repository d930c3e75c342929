// conformance-emulate: runs any CUDA program on the PTX interpreter, under its detectors.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <chrono>
#include <set>

#include "device/interpreted/library.hpp"
#include "harness/case/known_failures.hpp"
#include "harness/emulate/program_report.hpp"
#include "harness/support/process.hpp"
#include "harness/support/usage_error.hpp"
#include "reports/json_report.hpp"
#include "reports/printer.hpp"
#include "reports/text.hpp"

namespace conformance {
namespace {

struct ReportFile {
  const char* flag;
  const char* kind;
  std::string (*render)(const Report&);
  std::string path{};
};

std::vector<std::unique_ptr<Printer>> printers_for(const std::vector<ReportFile>& files,
                                                   const std::vector<std::string>& inputs) {
  std::vector<std::unique_ptr<Printer>> printers;
  std::set<std::filesystem::path> taken;
  for (const std::string& input : inputs)
    taken.insert(std::filesystem::weakly_canonical(std::filesystem::absolute(input)));
  for (const ReportFile& file : files) {
    if (file.path.empty()) continue;
    if (!taken.insert(std::filesystem::weakly_canonical(std::filesystem::absolute(file.path))).second)
      throw UsageError(fmt::format("{} would overwrite {}, which this run needs", file.flag, file.path));
    withdraw_report(file.path);
    printers.push_back(make_file_printer(file.kind, file.path, file.render));
  }
  return printers;
}

int emulate(int argc, char** argv) {
  CLI::App app(
      "Runs a CUDA program or a Python test suite with no GPU, and finds its bad accesses, races and uses of "
      "unwritten memory.",
      "conformance-emulate");
  app.footer(
      "Its kernels must hold PTX, as nvcc's do by default.\n"
      "Exit code: 1 after a finding, 2 if any part of it could not run, and otherwise the program's own.");
  app.set_version_flag("--version", CONFORMANCE_VERSION);
  double timeout = 600;
  bool is_fast = false;
  std::string architecture;
  std::string known_failures;
  std::vector<std::string> command;
  std::vector<ReportFile> files{{"--json", "JSON", to_json_text},
                                {"--html", "HTML", to_html},
                                {"--junit", "JUnit", to_junit},
                                {"--markdown", "Markdown", to_markdown}};
  app.add_option("--timeout", timeout, "Seconds that one launch may take")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  app.add_option("--arch", architecture,
                 "The GPU to pose as (default: that of the code, and sm_90 for Triton)")
      ->check(CLI::IsMember(architecture_names()));
  app.add_flag("--fast", is_fast, "Leave out races in global memory, and all but one tuning configuration");
  app.add_option("--known-failures", known_failures, "Findings that do not count, each with its reason")
      ->type_name("FILE");
  for (ReportFile& file : files)
    app.add_option(file.flag, file.path, fmt::format("Write a report as {}", file.kind))->type_name("FILE");
  bool lists_unwaived = false;
  app.add_flag("--unwaived", lists_unwaived,
               "In place of a program, take findings, and print those not waived")
      ->group("");
  app.add_option("PROGRAM", command, "The program and its arguments")->required();
  app.positionals_at_end();
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (lists_unwaived) {
    for (const std::string& name : unwaived(command, known_failures)) fmt::print("{}\n", name);
    return 0;
  }
  std::vector inputs{command.front()};
  if (!known_failures.empty()) inputs.push_back(known_failures);
  auto printers = printers_for(files, inputs);
  unsetenv(emulation_log::known_failures);
  if (!known_failures.empty()) {
    static_cast<void>(KnownFailures(known_failures, {}, {}));
    setenv(emulation_log::known_failures, std::filesystem::absolute(known_failures).c_str(), 1);
    setenv(emulation_log::program, own_executable().c_str(), 1);
  }

  choose_architecture(architecture);
  const std::string started = utc_now();
  const auto start = std::chrono::steady_clock::now();
  const ProgramRun run = run_emulated(command, timeout, is_fast);
  Report report = report_of(run, command.front(), known_failures, is_fast);
  report.run.started = started;
  report.run.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  for (const std::string& line : summary_of(report))
    fmt::print(stderr, "conformance-emulate: {}: {}\n", command.front(), printable(line));
  // As pytest's plugin does for conformance.check.
  if (printers.empty() && !run.tests.empty()) {
    printers = printers_for({{"--html", "HTML", to_html, "conformance-emulate.html"}}, inputs);
  }
  for (const auto& printer : printers) printer->end(report);
  return exit_code_of(report, run);
}

}  // namespace
}  // namespace conformance

int main(int argc, char** argv) {
  try {
    return conformance::emulate(argc, argv);
  } catch (const std::exception& error) {
    fmt::print(stderr, "conformance-emulate: {}\n", error.what());
    return 2;
  }
}
