#include "harness/support/process.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>

#include "harness/support/usage_error.hpp"

namespace conformance {
namespace {
std::atomic<bool> interrupt_seen = false;
}

Descriptor::Descriptor(int descriptor)
    : descriptor_(descriptor < 0 ? -1 : fcntl(descriptor, F_DUPFD_CLOEXEC, 10)) {
  const int error = errno;
  if (descriptor >= 0) close(descriptor);
  if (descriptor_ < 0) {
    throw std::system_error(error, std::generic_category(), "cannot open a channel to a child process");
  }
}

Descriptor::~Descriptor() { close(descriptor_); }

std::array<int, 2> Pipe::open_ends() {
  std::array<int, 2> ends{};
  return pipe2(ends.data(), O_CLOEXEC) == 0 ? ends : std::array{-1, -1};
}

std::vector<char*> argument_vector(std::vector<std::string>& words) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  return arguments;
}

Process::Process(const std::vector<std::string>& command,
                 const std::vector<std::pair<int, int>>& descriptors) {
  std::vector<std::string> words = command;
  const std::vector<char*> arguments = argument_vector(words);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  for (const auto& [own, theirs] : descriptors) posix_spawn_file_actions_adddup2(&actions, own, theirs);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  const int error = posix_spawnp(&id_, arguments[0], &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw UsageError(fmt::format("cannot start {}: {}", command[0], std::strerror(error)));
}

// The child stays unreaped until stop(), so that its group's id cannot pass to another process.
bool Process::has_ended() {
  siginfo_t info{};
  return id_ == 0 || waitid(P_PID, static_cast<id_t>(id_), &info, WEXITED | WNOHANG | WNOWAIT) != 0 ||
         info.si_pid != 0;
}

void Process::stop() {
  if (id_ == 0) return;
  kill(-id_, SIGKILL);
  kill(id_, SIGKILL);
  while (waitpid(id_, &status_, 0) < 0 && errno == EINTR) {
  }
  id_ = 0;
}

std::string Process::describe_end() const {
  if (WIFSIGNALED(status_)) {
    return fmt::format("was killed by signal {} ({})", WTERMSIG(status_), strsignal(WTERMSIG(status_)));
  }
  return fmt::format("exited with code {}", WEXITSTATUS(status_));
}

TemporaryFolder::TemporaryFolder()
    : path_(absolute(std::filesystem::temp_directory_path()) / "conformance-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) {
    throw std::system_error(errno, std::generic_category(), "cannot make " + path_);
  }
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path own_executable() {
  static const std::filesystem::path path = std::filesystem::read_symlink("/proc/self/exe");
  return path;
}

void defer_interrupts() {
  struct sigaction action{};
  action.sa_handler = [](int) { interrupt_seen = true; };
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) {
    struct sigaction inherited{};
    sigaction(signal, nullptr, &inherited);
    if (signal != SIGHUP || inherited.sa_handler != SIG_IGN) {
      sigaction(signal, &action, nullptr);  // nohup's wish stands.
    }
  }
}

bool interrupted() { return interrupt_seen; }

}  // namespace conformance
