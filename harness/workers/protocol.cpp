#include "harness/workers/protocol.hpp"

#include <unistd.h>

#include <array>
#include <boost/algorithm/hex.hpp>
#include <cerrno>

namespace conformance {

// The path goes as hex, since its bytes need not be UTF-8, and whole, since the working folder may change.
std::string encode_request(const Case& item, CaseMode mode, const std::string& left_out) {
  const std::string file = item.file.empty() ? "" : absolute(item.file);
  return Json::container(Json::Kind::object,
                         {{"id", Json::string(item.id, 0)},
                          {"file", Json::string(boost::algorithm::hex(file), 0)},
                          {"mode", Json::integer(static_cast<int>(mode), 0)},
                          {"left_out", Json::string(left_out, 0)},
                          {"case", item.body}},
                         0)
      .dump();
}

Request decode_request(std::string_view line) {
  const Json request = parse_json(line);
  return {parse_case({request.at("id").as_string("id"), request.at("case")},
                     boost::algorithm::unhex(request.at("file").as_string("file"))),
          static_cast<CaseMode>(request.at("mode").as_integer("mode")),
          request.at("left_out").as_string("left_out")};
}

bool LineReader::receive(int descriptor) {
  std::array<char, 1 << 14> block{};
  const ssize_t received = read(descriptor, block.data(), block.size());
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
