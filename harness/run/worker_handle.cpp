#include "harness/run/worker_handle.hpp"

#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "harness/run/bundled.hpp"

namespace conformance {

WorkerHandle::WorkerHandle(const Options& options, int threads, int gpu)
    : heartbeat_file_(memfd_create("conformance-heartbeat", MFD_CLOEXEC)) {
  std::array<int, 2> ends{-1, -1};
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
  channel_ = std::make_unique<Descriptor>(ends[0]);
  const Descriptor far_end(ends[1]);
  void* shared =
      ftruncate(heartbeat_file_.get(), sizeof(Heartbeat)) != 0
          ? MAP_FAILED
          : mmap(nullptr, sizeof(Heartbeat), PROT_READ | PROT_WRITE, MAP_SHARED, heartbeat_file_.get(), 0);
  if (shared == MAP_FAILED) {
    throw std::system_error(errno, std::generic_category(), "cannot share memory with a worker");
  }
  heartbeat_ = new (shared) Heartbeat;

  std::vector<std::string> command = host_command(options.impl);
  command.insert(command.end(),
                 {"--worker-threads", std::to_string(threads), "--worker-gpu", std::to_string(gpu)});
  std::ranges::copy(options.check_flags(), std::back_inserter(command));
  process_ = std::make_unique<Process>(
      command, std::vector<std::pair<int, int>>{{log_.descriptor(), STDOUT_FILENO},
                                                {log_.descriptor(), STDERR_FILENO},
                                                {far_end.get(), channel_descriptor},
                                                {heartbeat_file_.get(), heartbeat_descriptor}});
}

WorkerHandle::~WorkerHandle() { munmap(heartbeat_, sizeof(Heartbeat)); }

double WorkerHandle::seconds_in_call() const {
  using Clock = std::chrono::steady_clock;
  const std::int64_t entered = heartbeat_->entered;
  return entered == 0
             ? 0
             : std::chrono::duration<double>(Clock::now().time_since_epoch() - Clock::duration(entered))
                   .count();
}

std::string WorkerHandle::activity() const {
  const std::string text(heartbeat_->activity, strnlen(heartbeat_->activity, sizeof(heartbeat_->activity)));
  return text.empty() ? "at its start" : (heartbeat_->entered != 0 ? "during " : "after ") + text;
}

}  // namespace conformance
