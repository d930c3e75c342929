#include "harness/support/log.hpp"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <utility>

namespace conformance {
namespace {
constexpr std::size_t kept_at_each_end = 2000;
}

Log::Log()
    : reader_([this] {
        std::array<pollfd, 2> watched{{{pipe_.read_end.get(), POLLIN, 0}, {stop_.read_end.get(), POLLIN, 0}}};
        while (poll(watched.data(), watched.size(), -1) < 0 || watched[1].revents == 0) {
          const std::scoped_lock lock(mutex_);
          drain();
        }
      }) {}

Log::~Log() {
  if (write(stop_.write_end.get(), "", 1) != 1) std::terminate();  // An empty pipe has room for a byte.
}

// Only what is there now, since a helper process may never stop printing.
void Log::drain() {
  int waiting = 0;
  if (ioctl(pipe_.read_end.get(), FIONREAD, &waiting) != 0 || waiting == 0) return;
  const std::size_t before = text_.size();
  text_.resize(before + static_cast<std::size_t>(waiting));
  const ssize_t count = read(pipe_.read_end.get(), text_.data() + before, text_.size() - before);
  text_.resize(before + static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
  if (text_.size() <= 2 * kept_at_each_end) return;
  text_.erase(kept_at_each_end, text_.size() - 2 * kept_at_each_end);
  cut_ = true;
}

std::string Log::take() {
  const std::scoped_lock lock(mutex_);
  drain();
  if (std::exchange(cut_, false)) text_.insert(kept_at_each_end, "\n[...]\n");
  return std::exchange(text_, {});
}

}  // namespace conformance
