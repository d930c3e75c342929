#include "harness/run/protocol.hpp"

#include <sys/socket.h>

#include <array>
#include <boost/algorithm/hex.hpp>
#include <cerrno>

namespace conformance {

// The path goes as hex, since its bytes need not be UTF-8.
std::string encode_request(const Case& item, Manner manner) {
  return Json::container(Json::Kind::object,
                         {{"id", Json::string(item.id, 0)},
                          {"file", Json::string(boost::algorithm::hex(item.file.string()), 0)},
                          {"manner", Json::integer(static_cast<int>(manner), 0)},
                          {"case", item.body}},
                         0)
      .dump();
}

Request decode_request(std::string_view line) {
  const Json request = parse_json(line);
  return {parse_case({request.at("id").as_string("id"), request.at("case")},
                     boost::algorithm::unhex(request.at("file").as_string("file"))),
          static_cast<Manner>(request.at("manner").as_integer("manner"))};
}

bool send_line(int socket, std::string line) {
  line += '\n';
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t sent = send(socket, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return false;
    rest.remove_prefix(static_cast<std::size_t>(std::max<ssize_t>(sent, 0)));
  }
  return true;
}

bool LineReader::receive(int socket) {
  std::array<char, 1 << 14> block{};
  const ssize_t received = recv(socket, block.data(), block.size(), 0);
  if (received > 0) buffer_.append(block.data(), static_cast<std::size_t>(received));
  return received > 0 || (received < 0 && errno == EINTR);
}

std::optional<std::string> LineReader::next_line() {
  const std::size_t end = buffer_.find('\n', searched_);
  searched_ = end == std::string::npos ? buffer_.size() : 0;
  if (end == std::string::npos) return std::nullopt;
  std::string line = buffer_.substr(0, end);
  buffer_.erase(0, end + 1);
  return line;
}

}  // namespace conformance
