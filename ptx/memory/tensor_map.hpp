// The 128 bytes that tell a tensor copy about a tensor and its tiles. CUDA leaves their layout opaque.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "ptx/syntax/type.hpp"

namespace conformance::ptx {

struct TensorMap {
  static constexpr unsigned most_axes = 5;
  static constexpr unsigned alignment = 64;
  /// As tensormap.replace numbers them.
  enum Element : std::uint8_t { u8, u16, u32, s32, u64, s64, f16, f32, f32_ftz, f64, bf16, tf32, tf32_ftz };

  std::uint64_t address = 0;
  /// CUTLASS and Triton clear a bit of this word, to work round a fault of some drivers.
  std::uint64_t spare = 0;
  /// In bytes, from the second axis on. The first is the innermost.
  std::array<std::uint64_t, most_axes - 1> strides{};
  /// CUDA takes 2^32, which is zero here, and a copy then faults.
  std::array<std::uint32_t, most_axes> sizes{};
  std::array<std::uint32_t, most_axes> box{};
  std::array<std::uint8_t, most_axes> steps{};
  std::uint8_t last_axis = 0;
  std::uint8_t element = u8;
  std::uint8_t interleave = 0;
  /// The logarithm of the 16-byte pieces that change places.
  std::uint8_t swizzle = 0;
  std::uint8_t fills_with_nan = 0;
  std::array<std::uint8_t, 30> unused{};

  Type type() const;
  /// The elements that a copy takes along an axis. The innermost has no steps.
  std::uint32_t count(unsigned axis) const {
    return axis == 0 ? box[0] : (box[axis] + steps[axis] - 1) / steps[axis];
  }
  /// Why CUDA would not make it. Empty if it would.
  std::string flaw() const;
};
static_assert(sizeof(TensorMap) == 128);

/// Where the piece that would lie at `address` does, in rows that have been swizzled.
template <class Address>
constexpr Address swizzled(Address address, unsigned swizzle, unsigned first_row = 0) {
  return address ^ (((address >> 7) - first_row) & ((1U << swizzle) - 1)) << 4;
}

}  // namespace conformance::ptx
