// conformance-emulate: runs any CUDA program on the PTX interpreter, under its detectors.
#include <fmt/format.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstring>
#include <fstream>
#include <thread>

#include "device/interpreted/library.hpp"
#include "ptx/device/emulation.hpp"

namespace conformance::ptx {
namespace {

void prepend(const char* variable, const std::string& value) {
  const char* const earlier = std::getenv(variable);
  setenv(variable, (earlier != nullptr && *earlier != 0 ? value + ":" + earlier : value).c_str(), 1);
}

/// Returns its status, as waitpid gives it.
int run(std::vector<std::string> command) {
  // By name, since LD_PRELOAD cannot hold a path with a space.
  for (const std::filesystem::path& file : stand_in_runtimes())
    prepend("LD_PRELOAD",
            file.string().find(' ') == std::string::npos ? file.string() : file.filename().string());
  prepend("LD_LIBRARY_PATH", stand_in_runtimes().front().parent_path());
  // A part of it that has the static runtime must not slip past the detectors to a real GPU.
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  std::signal(SIGCHLD, SIG_DFL);  // If it were inherited as ignored, the status would be lost.
  pid_t child = 0;
  if (const int error = posix_spawnp(&child, words.front(), nullptr, nullptr, words.data(), environ))
    throw std::system_error(error, std::generic_category(), "cannot run " + command.front());
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

int judge(const std::string& program, int status, const std::string& events) {
  const auto count = [&](emulation::Event event) { return std::ranges::count(events, event); };
  const auto say = [&](const std::string& text) {
    fmt::print(stderr, "conformance-emulate: {}: {}\n", program, text);
  };
  if (WIFSIGNALED(status)) say(fmt::format("ended by a signal: {}", strsignal(WTERMSIG(status))));
  if (const auto findings = count(emulation::finding)) {
    say(fmt::format("{} {}", findings, findings == 1 ? "finding" : "findings"));
    return 1;
  }
  if (count(emulation::launched) == 0 && WIFEXITED(status) && WEXITSTATUS(status) != 0)
    say(fmt::format("exited with {}", WEXITSTATUS(status)));
  if (count(emulation::cannot_judge) > 0 || count(emulation::launched) == 0) {
    say(count(emulation::cannot_judge) > 0 ? "not judged, since the interpreter could not run all of it"
                                           : no_kernels_registered);
    return 2;
  }
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

int emulate(int argc, char** argv) {
  CLI::App app(
      "Runs a CUDA program with no GPU, and finds its bad accesses, races and uses of unwritten memory.",
      "conformance-emulate");
  app.footer(
      "The program must be linked with -cudart shared, and hold PTX.\n"
      "Exit code: 1 after a finding, 2 if it could not be judged, and otherwise the program's own.");
  app.set_version_flag("--version", CONFORMANCE_VERSION);
  double timeout = 600;
  bool is_fast = false;
  std::vector<std::string> command;
  app.add_option("--timeout", timeout, "Seconds that one launch may take")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  app.add_flag("--fast", is_fast, "Use every core, and do not look for races in global memory");
  app.add_option("PROGRAM", command, "The program and its arguments")->required();
  app.positionals_at_end();
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  const std::string log =
      fmt::format("/proc/{}/fd/{}", getpid(), memfd_create("conformance-emulate", MFD_CLOEXEC));
  setenv(emulation::log, log.c_str(), 1);
  setenv(emulation::timeout, fmt::to_string(timeout).c_str(), 1);
  is_fast ? setenv(emulation::threads, fmt::to_string(std::thread::hardware_concurrency()).c_str(), 1)
          : unsetenv(emulation::threads);
  const int status = run(command);
  std::ifstream events(log);
  return judge(command.front(), status, {std::istreambuf_iterator<char>(events), {}});
}

}  // namespace
}  // namespace conformance::ptx

int main(int argc, char** argv) {
  try {
    return conformance::ptx::emulate(argc, argv);
  } catch (const std::exception& error) {
    fmt::print(stderr, "conformance-emulate: {}\n", error.what());
    return 2;
  }
}
