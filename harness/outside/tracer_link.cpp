#include "harness/outside/tracer_link.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "harness/support/bundled.hpp"
#include "harness/support/process.hpp"
#include "harness/support/usage_error.hpp"

namespace conformance {
namespace {

constexpr const char* address_variable = "CONFORMANCE_TRACER";

std::vector<std::string> tracer_command(const std::vector<std::string>& files) {
  std::vector<std::string> command = python_command("conformance.tracing");
  command.insert(command.end(), files.begin(), files.end());
  return command;
}

struct TracerProcess {
  explicit TracerProcess(const std::vector<std::string>& files)
      : process(tracer_command(files), {{STDERR_FILENO, STDOUT_FILENO},
                                        {lifeline.read_end.get(), 3},
                                        {announcement.write_end.get(), 4}}) {}

  Pipe lifeline;
  Pipe announcement;
  Process process;
};

[[noreturn]] void fail(const char* cause) {
  throw UsageError(fmt::format("the process that traces the references is lost: {}", cause));
}

}  // namespace

void start_tracer(const std::vector<std::string>& files) {
  if (std::getenv(address_variable) != nullptr) return;
  // Never destroyed: it tidies up and ends by itself once this process has closed the lifeline.
  static auto* const tracer = new TracerProcess(files);
  pollfd announced{tracer->announcement.read_end.get(), POLLIN, 0};
  while (poll(&announced, 1, 20) <= 0) {
    if (tracer->process.has_ended()) fail("it ended at its start");
  }
  std::array<char, sizeof(sockaddr_un::sun_path)> address{};
  if (read(announced.fd, address.data(), address.size() - 1) <= 0) fail(std::strerror(errno));
  setenv(address_variable, address.data(), 1);
}

// A connection for each question, since an implementation may close descriptors or fork.
std::string ask_tracer(const std::string& question) {
  static const std::string path = std::getenv(address_variable);
  const Descriptor link(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_un address{AF_UNIX, {}};
  path.copy(address.sun_path, sizeof(address.sun_path) - 1);
  if (connect(link.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0)
    fail(std::strerror(errno));
  for (std::string_view rest = question; !rest.empty();) {
    const ssize_t sent = send(link.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0) fail(std::strerror(errno));
    rest.remove_prefix(static_cast<std::size_t>(sent));
  }
  shutdown(link.get(), SHUT_WR);
  std::string answer;
  std::array<char, 1 << 16> block{};
  for (ssize_t count = 0; (count = read(link.get(), block.data(), block.size())) > 0;)
    answer.append(block.data(), static_cast<std::size_t>(count));
  if (answer.empty()) fail("it gave no answer");
  return answer;
}

}  // namespace conformance
