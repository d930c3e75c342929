#include "harness/workers/worker_handle.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "harness/execute/gpu_turn.hpp"

namespace conformance {

WorkerHandle::WorkerHandle(const WorkerOptions& options, int threads, int gpu)
    : heartbeat_file_(memfd_create("conformance-heartbeat", MFD_CLOEXEC)) {
  fcntl(requests_.write_end.get(), F_SETFL, O_NONBLOCK);
  fcntl(replies_.read_end.get(), F_SETFL, O_NONBLOCK);
  void* shared =
      ftruncate(heartbeat_file_.get(), sizeof(Heartbeat)) != 0
          ? MAP_FAILED
          : mmap(nullptr, sizeof(Heartbeat), PROT_READ | PROT_WRITE, MAP_SHARED, heartbeat_file_.get(), 0);
  if (shared == MAP_FAILED) {
    throw std::system_error(errno, std::generic_category(), "cannot share memory with a worker");
  }
  heartbeat_ = new (shared) Heartbeat;

  std::vector<std::string> command = options.host_command();
  command.insert(command.end(),
                 {"--worker-threads", std::to_string(threads), "--worker-gpu", std::to_string(gpu),
                  "--timeout", fmt::format("{}", options.timeout), "--worker-pipes"});
  for (const int end : {requests_.read_end.get(), replies_.write_end.get()}) {
    command.push_back(fmt::format("/proc/{}/fd/{}", getpid(), end));
  }
  std::ranges::copy(options.check_flags(), std::back_inserter(command));
  process_ = std::make_unique<Process>(
      command, std::vector<std::pair<int, int>>{{log_.descriptor(), STDOUT_FILENO},
                                                {log_.descriptor(), STDERR_FILENO},
                                                {requests_.read_end.get(), request_descriptor},
                                                {replies_.write_end.get(), reply_descriptor},
                                                {heartbeat_file_.get(), heartbeat_descriptor},
                                                {GpuTurn::shared_file(), turns_descriptor}});
}

WorkerHandle::~WorkerHandle() { munmap(heartbeat_, sizeof(Heartbeat)); }

void WorkerHandle::send(const std::string& message) {
  unsent_ += framed(message);
  flush();
}

void WorkerHandle::flush() {
  const ssize_t sent = unsent_.empty() ? 0 : write(requests_.write_end.get(), unsent_.data(), unsent_.size());
  if (sent > 0) unsent_.erase(0, static_cast<std::size_t>(sent));
}

std::optional<std::string> WorkerHandle::next_reply() {
  flush();
  return reader_.next(replies_.read_end.get());
}

std::array<pollfd, 2> WorkerHandle::awaited() const {
  return {
      {{replies_.read_end.get(), POLLIN, 0}, {unsent_.empty() ? -1 : requests_.write_end.get(), POLLOUT, 0}}};
}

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
  return text.empty() ? "at its start" : (in_call() ? "during " : "after ") + text;
}

}  // namespace conformance
