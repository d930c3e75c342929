#pragma once

#include <stdexcept>

namespace conformance {

/// The run cannot be done as asked. The message is for the user, and the exit code is 2.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace conformance
