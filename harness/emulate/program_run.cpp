#include "harness/emulate/program_run.hpp"

#include <fmt/format.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <map>
#include <set>
#include <sstream>

#include "device/interpreted/library.hpp"
#include "harness/support/bundled.hpp"
#include "harness/support/parallel.hpp"
#include "harness/support/process.hpp"

namespace conformance {
namespace {

using emulation_log::Record;

pid_t child = 0;

void prepend(const char* variable, const std::string& value) {
  const char* const earlier = std::getenv(variable);
  setenv(variable, (earlier != nullptr && *earlier != 0 ? value + ":" + earlier : value).c_str(), 1);
}

void preload_stand_ins() {
  std::vector<std::filesystem::path> files = stand_in_runtimes();
  const std::filesystem::path folder = files.front().parent_path();
  files.insert(files.end(), {folder / "libcuda.so.1", folder / "libconformance-ptx.so"});
  // By name, since LD_PRELOAD cannot hold a path with a space.
  for (const std::filesystem::path& file : files)
    prepend("LD_PRELOAD",
            file.string().find(' ') == std::string::npos ? file.string() : file.filename().string());
  prepend("LD_LIBRARY_PATH", folder);
  prepend("PYTHONPATH", bundled("python") / "conformance/virtual_gpu/startup");
  // For what it compiles itself, such as an extension of PyTorch.
  const char* const flags = std::getenv("NVCC_APPEND_FLAGS");
  setenv("NVCC_APPEND_FLAGS", fmt::format("{} -lineinfo", flags != nullptr ? flags : "").c_str(), 1);
}

FileLines lines_in(const Record& record) {
  FileLines lines{record.name};
  std::istringstream numbers(record.message);
  for (std::int64_t number = 0; numbers >> number;)
    (number > 0 ? lines.reached : lines.unreached).push_back(std::abs(number));
  return lines;
}

void count_in(std::vector<Record>& records, const Record& record) {
  const auto known = std::ranges::find_if(
      records, [&](const Record& own) { return own.kind == record.kind && own.name == record.name; });
  if (known == records.end()) {
    records.push_back(record);
  } else {
    known->count += record.count;
  }
}

/// By number: the names of configurations that are to get a run of their own.
using Offers = std::map<int, std::set<std::string>>;

void read_log(const std::string& path, ProgramRun& run, Offers& offers) {
  std::map<std::string, std::vector<Record>> by_test;
  std::ifstream input(path);
  while (const std::optional<Record> record = Record::read_from(input)) {
    if (record->kind == Record::lines) {
      add_lines(run.lines, {lines_in(*record)});
    } else if (record->kind == Record::offer) {
      offers[std::stoi(record->message)].insert(record->name);
    } else if (record->kind == Record::test_end) {
      run.tests.push_back({record->name, record->message, std::move(by_test[record->name])});
      by_test.erase(record->name);
    } else {
      count_in(run.records, *record);
      count_in(by_test[record->test], *record);
    }
  }
}

int status_of(std::vector<std::string>& command, bool is_rerun) {
  std::signal(SIGCHLD, SIG_DFL);  // If it were inherited as ignored, the status would be lost.
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  // What the program writes there may be somebody's input.
  if (is_rerun) posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  const int error = posix_spawnp(&child, command.front().c_str(), &actions, nullptr,
                                 argument_vector(command).data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot run " + command.front());
  // What was found so far is then still told.
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) std::signal(signal, [](int own) { kill(child, own); });
  int status = 0;
  waitpid(child, &status, 0);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) std::signal(signal, SIG_DFL);
  return status;
}

ProgramRun run_once(std::vector<std::string>& command, int configuration, Offers& offers) {
  const Descriptor memory(memfd_create("conformance-emulate", MFD_CLOEXEC));
  const std::string log = fmt::format("/proc/{}/fd/{}", getpid(), memory.get());
  setenv(emulation_log::file, log.c_str(), 1);
  setenv(emulation_log::configuration, configuration == 0 ? "" : fmt::to_string(configuration).c_str(), 1);
  ProgramRun run{status_of(command, configuration != 0)};
  read_log(log, run, offers);
  return run;
}

}  // namespace

ProgramRun run_emulated(std::vector<std::string> command, double timeout, bool is_fast) {
  setenv(emulation_log::timeout, fmt::to_string(timeout).c_str(), 1);
  setenv(emulation_log::threads, fmt::to_string(processor_count()).c_str(), 1);
  is_fast ? setenv(emulation_log::fast, "1", 1) : unsetenv(emulation_log::fast);
  unsetenv(emulation_log::test);
  preload_stand_ins();
  Offers offers;
  ProgramRun run = run_once(command, 0, offers);
  // Only the program can tell whether its values are right, so it runs again for each further configuration.
  for (int number = 1; run.status == 0 && offers.contains(number); ++number) {
    fmt::print(stderr, "conformance-emulate: running it again, autotuned as {}\n",
               fmt::join(offers[number], "; "));
    ProgramRun later = run_once(command, number, offers);
    for (const Record& record : later.records) count_in(run.records, record);
    add_lines(run.lines, later.lines);
    run.status = later.status;
    if (later.status != 0) run.tests = std::move(later.tests);
  }
  return run;
}

}  // namespace conformance
