// What a supervisor and its workers say to each other. Only cases and findings cross.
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
inline constexpr int turns_descriptor = 6;

/// The first byte of a worker's message. The rest is JSON, or for `error` the cause.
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
Request decode_request(std::string_view message);

/// A message as it goes through a pipe or a file: a fixed mark, its length, and its bytes.
std::string framed(std::string_view message);

class MessageReader {
 public:
  /// The next whole message, or nothing if the descriptor has no more to read. Bytes that are no message, as
  /// when a kernel's host code writes to the pipe, give an empty one.
  std::optional<std::string> next(int descriptor);

 private:
  std::optional<std::string> take();

  std::string buffer_;
};

}  // namespace conformance
