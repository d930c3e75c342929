#pragma once

#include <cstdint>

namespace conformance {

enum class Memory : std::uint8_t {
  device,
  host,
  mapped,  ///< Host memory that the device can address.
  none,    ///< A shape with no memory behind it, for calls that must be refused.
};

}  // namespace conformance
