// What a supervisor and its workers say to each other, a line at a time. Only cases and findings cross.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "harness/case/case.hpp"
#include "harness/procedure/case_mode.hpp"

namespace conformance {

// The descriptors that a worker starts with.
inline constexpr int request_descriptor = 3;
inline constexpr int reply_descriptor = 4;
inline constexpr int heartbeat_descriptor = 5;

/// The first character of a worker's line. The rest is JSON, or for `error` a message in hex.
enum class Reply : char {
  ready = 'H',
  error = 'E',  ///< The harness itself could not go on, and the worker is exiting.
  result = 'R',
  failure = 'X',      ///< A result that is a failure.
  last_result = 'F',  ///< The worker has faulted and is exiting.
  locate = 'L',       ///< The same, and the case should be run again to locate the fault.
  unexplained = 'U',  ///< The same, but the fault came while the implementation was not running.
};

struct Request {
  Case item;
  CaseMode mode;
  /// The name of a check, `every_check`, or nothing.
  std::string left_out;
};

std::string encode_request(const Case& item, CaseMode mode, const std::string& left_out = {});
Request decode_request(std::string_view line);

class LineReader {
 public:
  /// Reads once. False if there was nothing to read.
  bool receive(int descriptor);
  std::optional<std::string> next_line();

 private:
  std::string buffer_;
  std::size_t searched_ = 0;
};

}  // namespace conformance
