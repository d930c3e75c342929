#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>

namespace conformance::ptx {

/// Thrown, it ends the launch.
struct Finding : std::runtime_error {
  enum class Kind : std::uint8_t {
    illegal_address,
    misaligned,
    shared_memory,
    address_space,
    barrier,
    race,
    unwritten,
    trap,
    assertion,
    launch_limit,
    timeout,
    /// No fault of the kernel: the interpreter cannot run it.
    unsupported,
  };

  Finding(Kind own_kind, const std::string& message, std::optional<std::uint64_t> own_address = {})
      : std::runtime_error(message), kind(own_kind), address(own_address) {}

  Kind kind;
  /// In global memory.
  std::optional<std::uint64_t> address;
  /// Such as "4 bytes past the end of Y". The device fills it in when it fails.
  std::string place;
};

}  // namespace conformance::ptx
