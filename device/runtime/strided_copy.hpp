// Moves elements between a dense buffer and one with strides.
#pragma once

#include <cstddef>
#include <cstdint>

#include "device/runtime/random_fill.hpp"

namespace conformance {

struct StridedCopy {
  static constexpr int max_rank = 8;

  std::byte* strided;
  std::byte* dense;
  std::size_t element_bytes;
  std::int64_t elements;
  int rank;
  std::int64_t extents[max_rank];
  std::int64_t strides[max_rank];
  /// Copies to the dense buffer and leaves `fill` behind, so that the strided one can be checked as a whole.
  bool collects;
  std::uint8_t fill;

  CONFORMANCE_ON_BOTH std::byte* address_of(std::int64_t index) const {
    std::int64_t offset = 0;
    for (int axis = rank - 1; axis > 0; index /= extents[axis--])
      offset += index % extents[axis] * strides[axis];
    return strided + static_cast<std::size_t>(offset + index * strides[0]) * element_bytes;
  }

  CONFORMANCE_ON_BOTH void move(std::int64_t index) const {
    std::byte* const packed = dense + static_cast<std::size_t>(index) * element_bytes;
    std::byte* const spread = address_of(index);
    for (std::size_t i = 0; i < element_bytes; ++i) {
      if (collects) packed[i] = spread[i];
      spread[i] = collects ? static_cast<std::byte>(fill) : packed[i];
    }
  }
};

}  // namespace conformance
