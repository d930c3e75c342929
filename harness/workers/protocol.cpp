#include "harness/workers/protocol.hpp"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <nlohmann/json.hpp>

namespace conformance {
namespace {

// Without it, stray bytes would be taken for a length, and the reader would wait for ever.
constexpr std::string_view mark = "conform:";
constexpr std::size_t header_bytes = mark.size() + sizeof(std::uint64_t);

}  // namespace

// MessagePack, since a path need not be UTF-8. It is absolute, since the working folder may change.
std::string encode_request(const Case& item, CaseMode mode, const std::string& left_out) {
  std::string message;
  nlohmann::json::to_msgpack({{"id", item.id},
                              {"file", item.file.empty() ? "" : absolute(item.file).string()},
                              {"mode", mode},
                              {"left_out", left_out},
                              {"case", item.body.dump()}},
                             message);
  return message;
}

Request decode_request(std::string_view message) {
  const nlohmann::json request = nlohmann::json::from_msgpack(message);
  const auto text = [&](const char* key) { return request.at(key).get<std::string>(); };
  return {parse_case({text("id"), parse_json(text("case"))}, text("file")),
          request.at("mode").get<CaseMode>(), text("left_out")};
}

std::string framed(std::string_view message) {
  const std::uint64_t length = message.size();
  return std::string(mark).append(reinterpret_cast<const char*>(&length), sizeof(length)).append(message);
}

std::optional<std::string> MessageReader::next(int descriptor) {
  for (;;) {
    if (std::optional<std::string> message = take()) return message;
    std::array<char, 1 << 14> block{};
    const ssize_t received = read(descriptor, block.data(), block.size());
    if (received > 0) {
      buffer_.append(block.data(), static_cast<std::size_t>(received));
    } else if (received == 0 || errno != EINTR) {
      return std::nullopt;
    }
  }
}

std::optional<std::string> MessageReader::take() {
  if (buffer_.size() < header_bytes) return std::nullopt;
  if (!buffer_.starts_with(mark)) {
    buffer_.clear();
    return "";
  }
  std::uint64_t length = 0;
  std::memcpy(&length, buffer_.data() + mark.size(), sizeof(length));
  if (buffer_.size() - header_bytes < length) return std::nullopt;
  std::string message = buffer_.substr(header_bytes, length);
  buffer_.erase(0, header_bytes + length);
  return message;
}

}  // namespace conformance
