#include "ptx/instructions/rounding.hpp"

#include <cfenv>
#include <cmath>
#include <limits>

namespace conformance::ptx {
namespace {

static_assert(std::numeric_limits<Exact>::digits >= 64);

int bias_of(Type type) { return (1 << (type.exponent_bits - 1)) - 1; }
/// Without its sign. In e4m3, which has no infinity, this is its NaN.
u64 first_beyond_finite(Type type) {
  return type == types::e4m3 ? 0x7F : low_bits(type.exponent_bits) << type.fraction_bits;
}
/// tf32 lies at the top of its 32 bits.
unsigned padding_of(Type type) { return type.bits - 1U - type.exponent_bits - type.fraction_bits; }

void run_directed(const Instruction& instruction, Frame frame, Mask lanes) {
  std::fesetround(static_cast<int>(instruction.immediate));
  instruction.inner(instruction, frame, lanes);
  std::fesetround(FE_TONEAREST);
}

}  // namespace

Exact exact_value(u64 bits, Type type) {
  if (!type.is_real()) return static_cast<Exact>(number_in(bits, type));
  const u64 magnitude = (bits & low_bits(type.bits - 1U)) >> padding_of(type);
  const Exact sign = (bits >> (type.bits - 1) & 1) != 0 ? -1 : 1;
  if (magnitude >= first_beyond_finite(type))
    return magnitude == first_beyond_finite(type) && type != types::e4m3
               ? sign * std::numeric_limits<Exact>::infinity()
               : std::numeric_limits<Exact>::quiet_NaN();
  const auto exponent = static_cast<int>(magnitude >> type.fraction_bits);
  const u64 significand = (magnitude & low_bits(type.fraction_bits)) | u64{exponent > 0}
                                                                           << type.fraction_bits;
  return sign * std::ldexp(static_cast<Exact>(significand),
                           std::max(exponent, 1) - bias_of(type) - type.fraction_bits);
}

Exact to_whole(Exact value, Direction direction) {
  switch (direction) {
    case Direction::toward_zero:
      return std::trunc(value);
    case Direction::down:
      return std::floor(value);
    case Direction::up:
      return std::ceil(value);
    case Direction::nearest_away:
      return std::round(value);
    default:
      return std::rint(value);
  }
}

u64 to_real(Exact value, Type type, Direction direction, bool stays_finite) {
  if (std::isnan(value)) return low_bits(type.bits - 1U) >> padding_of(type) << padding_of(type);
  const u64 beyond = first_beyond_finite(type);
  u64 magnitude = beyond;
  if (std::isfinite(value)) {
    const int exponent = std::clamp(std::ilogb(value), 1 - bias_of(type), bias_of(type) + 2);
    const Exact steps = std::abs(to_whole(std::ldexp(value, type.fraction_bits - exponent), direction));
    if (steps < 0x1p60L)
      magnitude =
          (static_cast<u64>(exponent + bias_of(type) - 1) << type.fraction_bits) + static_cast<u64>(steps);
    stays_finite |=
        direction == Direction::toward_zero || direction == (value < 0 ? Direction::up : Direction::down);
  }
  return std::min(magnitude, stays_finite ? beyond - 1 : beyond) << padding_of(type) |
         u64{std::signbit(value)} << (type.bits - 1);
}

std::optional<Direction> read_direction(Decoder& decoder) {
  const std::optional<u32> place = decoder.one_of({"rn", "rz", "rm", "rp"});
  return place ? std::optional(static_cast<Direction>(*place)) : std::nullopt;
}

void direct_last(Decoder& decoder, Direction direction) {
  if (direction == Direction::nearest_even) return;
  Instruction& instruction = decoder.last();
  instruction.inner = std::exchange(instruction.pure, run_directed);
  instruction.immediate = direction == Direction::toward_zero ? FE_TOWARDZERO
                          : direction == Direction::down      ? FE_DOWNWARD
                                                              : FE_UPWARD;
}

}  // namespace conformance::ptx
