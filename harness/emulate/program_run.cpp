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
#include <sstream>
#include <thread>

#include "device/interpreted/library.hpp"
#include "harness/support/bundled.hpp"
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

void read_log(const std::string& path, ProgramRun& run) {
  std::map<std::string, std::vector<Record>> by_test;
  std::ifstream input(path);
  while (const std::optional<Record> record = Record::read_from(input)) {
    if (record->kind == Record::lines) {
      add_lines(run.lines, {lines_in(*record)});
    } else if (record->kind == Record::test_end) {
      run.tests.push_back({record->name, record->message, std::move(by_test[record->name])});
      by_test.erase(record->name);
    } else {
      count_in(run.records, *record);
      count_in(by_test[record->test], *record);
    }
  }
}

int status_of(std::vector<std::string>& command) {
  std::signal(SIGCHLD, SIG_DFL);  // If it were inherited as ignored, the status would be lost.
  if (const int error = posix_spawnp(&child, command.front().c_str(), nullptr, nullptr,
                                     argument_vector(command).data(), environ))
    throw std::system_error(error, std::generic_category(), "cannot run " + command.front());
  // What was found so far is then still told.
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) std::signal(signal, [](int own) { kill(child, own); });
  int status = 0;
  waitpid(child, &status, 0);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) std::signal(signal, SIG_DFL);
  return status;
}

}  // namespace

ProgramRun run_emulated(std::vector<std::string> command, double timeout, bool is_fast) {
  const Descriptor memory(memfd_create("conformance-emulate", MFD_CLOEXEC));
  const std::string log = fmt::format("/proc/{}/fd/{}", getpid(), memory.get());
  setenv(emulation_log::file, log.c_str(), 1);
  setenv(emulation_log::timeout, fmt::to_string(timeout).c_str(), 1);
  is_fast ? setenv(emulation_log::threads, fmt::to_string(std::thread::hardware_concurrency()).c_str(), 1)
          : unsetenv(emulation_log::threads);
  unsetenv(emulation_log::test);
  preload_stand_ins();
  ProgramRun run{status_of(command)};
  read_log(log, run);
  return run;
}

}  // namespace conformance
