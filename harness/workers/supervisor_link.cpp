#include "harness/workers/supervisor_link.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

namespace conformance {

SupervisorLink::End::End(int inherited, std::string path, int mode) : path_(std::move(path)), mode_(mode) {
  keep(inherited);
}

// Far above the numbers that a program writes to by mistake.
void SupervisorLink::End::keep(int opened) {
  descriptor_ = fcntl(opened, F_DUPFD_CLOEXEC, 200);
  close(opened);
  fstat(descriptor_, &identity_);
}

int SupervisorLink::End::descriptor() {
  struct stat now{};
  if (fstat(descriptor_, &now) != 0 || now.st_dev != identity_.st_dev || now.st_ino != identity_.st_ino) {
    keep(open(path_.c_str(), mode_ | O_CLOEXEC));
  }
  return descriptor_;
}

SupervisorLink::SupervisorLink(std::string requests, std::string replies)
    : requests_(request_descriptor, std::move(requests), O_RDONLY),
      replies_(reply_descriptor, std::move(replies), O_WRONLY) {}

std::optional<std::string> SupervisorLink::next_request() { return reader_.next(requests_.descriptor()); }

void SupervisorLink::reply(Reply kind, const std::string& text) {
  const std::string bytes = framed(static_cast<char>(kind) + text);
  for (std::string_view rest = bytes; !rest.empty();) {
    const ssize_t sent = write(replies_.descriptor(), rest.data(), rest.size());
    if (sent < 0 && errno != EINTR) std::_Exit(2);  // The supervisor can be told in no other way.
    rest.remove_prefix(static_cast<std::size_t>(std::max<ssize_t>(sent, 0)));
  }
}

}  // namespace conformance
