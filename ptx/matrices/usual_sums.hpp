// The sums of the usual products. usual_sums.cpp is built once for each width of the host's vectors.
#pragma once

#include <span>

#include "ptx/machine/vectors.hpp"

namespace conformance::ptx {

/// Of each term of a sum, below the largest exponent among them.
inline constexpr int kept_bits = 25;
/// With no exponent beyond this, float32 holds every product and the power of two that aligns it.
inline constexpr int moderate_exponent = 48;

/// A term's depth is this less its exponent, so the sum of two is the exponent field of the power of two
/// that aligns their product. That of a zero is beyond all others.
inline constexpr std::uint16_t depth_of_one = (127 + kept_bits) / 2, depth_of_zero = 255;
static_assert(depth_of_one > moderate_exponent && 2 * (depth_of_one + moderate_exponent) < depth_of_zero);

/// Eight words of two elements each. Each 8 columns of B are 8 of these, one for each two terms, with the
/// even columns first.
struct Pairs {
  std::array<std::array<float, 8>, 2> values;
  /// A byte each. Those of terms 8 to 15 are packed between the first eight.
  std::array<std::uint32_t, 8> depths;
};

/// A's 16 rows of 16 terms, as registers have them: each row has four lanes, and each lane two neighbouring
/// terms of either half.
struct RowTerms {
  static constexpr std::size_t lanes = 2 * std::size_t{warp_size};

  /// By half and parity.
  alignas(64) std::array<std::array<std::array<float, lanes>, 2>, 2> values;
  /// Packed as B's are.
  std::array<std::uint32_t, lanes> depths;
};

inline constexpr std::size_t most_columns = 256;

/// Adds to the accumulator `in`, or with null to zeros. Does nothing, and returns false, if an element of
/// that is not moderate. `Lanes` is 8, or 16 for AVX-512.
template <std::size_t Lanes>
bool add_usual_products(const RowTerms& a, std::span<const Pairs> b, const Slot* in, const Slot* out,
                        Frame frame);

}  // namespace conformance::ptx
