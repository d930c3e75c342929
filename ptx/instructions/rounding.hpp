// Any number in any format, by any rounding. Slow, and exact.
#pragma once

#include "ptx/instructions/decoder.hpp"

namespace conformance::ptx {

enum class Direction : std::uint8_t { nearest_even, toward_zero, down, up, nearest_away };

/// Holds every float64 and every integer of 64 bits.
using Exact = long double;

Exact exact_value(u64 bits, Type type);
Exact to_whole(Exact value, Direction direction);
/// With `stays_finite`, what is too large becomes the largest finite value.
u64 to_real(Exact value, Type type, Direction direction, bool stays_finite);

/// Of .rn, .rz, .rm and .rp.
std::optional<Direction> read_direction(Decoder& decoder);
/// Makes the processor round so during the last instruction.
void direct_last(Decoder& decoder, Direction direction);

}  // namespace conformance::ptx
