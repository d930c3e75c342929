// What a supervisor and its workers say to each other, a line at a time. Only cases and findings cross.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "harness/case/case.hpp"

namespace conformance {

// A worker's descriptors.
inline constexpr int channel_descriptor = 3;
inline constexpr int heartbeat_descriptor = 4;

/// The first character of a worker's line. The rest is JSON, or for `unusable` a message in hex.
enum class Reply : char {
  ready = 'H',
  unusable = 'E',
  result = 'R',
  last_result = 'F',  ///< The worker has faulted and is exiting.
  locate = 'L',       ///< The same, and the case should be run again to locate the fault.
};

enum class Manner : std::uint8_t { in_full, locating, first_run_only };

struct Request {
  Case item;
  Manner manner;
};

std::string encode_request(const Case& item, Manner manner);
Request decode_request(std::string_view line);

/// False when the other side is gone.
bool send_line(int socket, std::string line);

class LineReader {
 public:
  /// Waits for more input. False at its end.
  bool receive(int socket);
  std::optional<std::string> next_line();

 private:
  std::string buffer_;
  std::size_t searched_ = 0;
};

}  // namespace conformance
