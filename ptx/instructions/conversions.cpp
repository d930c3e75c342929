// cvt. The usual pairs of types are vectorised, and one exact routine serves all the rest.
#include "ptx/instructions/common_work.hpp"
#include "ptx/instructions/elements.hpp"
#include "ptx/instructions/opcodes.hpp"
#include "ptx/instructions/rounding.hpp"

namespace conformance::ptx {
namespace {

struct Options {
  Direction direction : 3 = Direction::nearest_even;
  bool to_whole : 1 = false;
  bool saturates : 1 = false;
  bool stays_finite : 1 = false;
  bool has_relu : 1 = false;
  std::uint32_t unused : 25 = 0;
};

Options read_options(Decoder& d) {
  Options options{.saturates = d.has("sat"), .stays_finite = d.has("satfinite"), .has_relu = d.has("relu")};
  if (const std::optional<u32> place = d.one_of({"rni", "rzi", "rmi", "rpi"})) {
    options.direction = static_cast<Direction>(*place);
    options.to_whole = true;
  } else {
    options.direction =
        d.has("rna") ? Direction::nearest_away : read_direction(d).value_or(Direction::nearest_even);
  }
  return options;
}

/// To or from float64, a NaN keeps its sign and the top of its payload.
u64 converted_nan(u64 bits, Type from, Type to) {
  if (!to.is_real()) return from.bits == 64 || to.bits == 64 ? u64{1} << (to.bits - 1) : 0;
  if (from.bits < 64 && to.bits < 64) return to_real(NAN, to, Direction::nearest_even, false);
  const u64 payload = (bits << (64 - from.fraction_bits) | u64{1} << 63) >> (64 - to.fraction_bits);
  return ((bits >> (from.bits - 1) & 1) << to.exponent_bits | low_bits(to.exponent_bits))
             << to.fraction_bits |
         payload;
}

u64 convert_exactly(const Lane& x) {
  const auto options = std::bit_cast<Options>(x.mode);
  const Type from = x.source_type.element();
  const Type to = x.type.element();
  if (!from.is_real() && !to.is_real()) return saturated(number_in(x.a, from), to);
  Exact value = exact_value(x.a, from);
  if (options.saturates && to.is_real()) value = clamped_to_unit(value);
  if (std::isnan(value) && options.direction == Direction::nearest_away) return x.a & ~low_bits(13);
  if (std::isnan(value))
    return to.is_real() ? converted_nan(x.a, from, to)
                        : static_cast<u64>(number_in(converted_nan(x.a, from, to), to));
  if (options.has_relu && value <= 0) value = 0;
  if (options.to_whole) value = to_whole(value, options.direction);
  if (to.is_real()) return to_real(value, to, options.direction, options.stays_finite);
  return saturated(static_cast<s128>(std::clamp(value, -0x1p65L, 0x1p65L)), to);
}

template <class Real>
Pure whole_number(Direction direction) {
  switch (direction) {
    case Direction::toward_zero:
      return alike<Real, 1>([](Real a) { return canonical(std::trunc(a)); });
    case Direction::down:
      return alike<Real, 1>([](Real a) { return canonical(std::floor(a)); });
    case Direction::up:
      return alike<Real, 1>([](Real a) { return canonical(std::ceil(a)); });
    default:
      return alike<Real, 1>([](Real a) { return canonical(std::rint(a)); });
  }
}

std::optional<Slot> convert_quickly(Decoder& d, Slot value, Type from, Type to, Options options) {
  const bool is_nearest = options.direction == Direction::nearest_even;
  if (options.has_relu || options.stays_finite) return std::nullopt;
  if (options.saturates) {
    if (from != types::f32 || to != types::f32 || options.to_whole) return std::nullopt;
    return d.compute(alike<float, 1>([](float a) { return clamped_to_unit(a); }), to, {value});
  }
  if (!from.is_real() && !to.is_real())
    return to.bits < 32 ? d.extended(d.extended(value, from, to), to) : d.extended(value, from, to);
  if (!from.is_real()) {
    if (!is_nearest || (to != types::f32 && to != types::f64)) return std::nullopt;
    return d.compute(by_sign(from,
                             [&]<class T>(T) {
                               return to.bits == 64 ? lanewise<double, T>(same) : lanewise<float, T>(same);
                             }),
                     to, {d.extended(value, from)});
  }
  if (options.to_whole) {
    if (from == types::f64 && to == from)
      return d.compute(whole_number<double>(options.direction), to, {value});
    if (from != types::f32 || (to != from && to != types::s32)) return std::nullopt;
    const Slot whole = d.compute(whole_number<float>(options.direction), from, {value});
    if (to == from) return whole;
    return d.compute(lanewise<s32, float>([](float a) {
                       return a >= 0x1p31F ? 0x7FFFFFFF
                                           : static_cast<s32>(a > -0x1p31F ? (a < 0x1p31F ? a : 0)
                                                              : a < 0      ? -0x1p31F
                                                                           : 0);
                     }),
                     to, {whole});
  }
  if (from == types::bf16 && to == types::f32) return widened(d, value, from);
  if (from == types::f16 && to == types::f32)
    return d.compute(lanewise<float, u32>([](u32 a) { return canonical(from_float16(a)); }), to, {value});
  if (from == types::e4m3 && to == types::f16)
    return d.compute(alike<u32, 1>([](u32 a) { return to_float16(from_e4m3(a)); }), to, {value});
  if (from == types::f32 && to == types::f64) return d.compute(lanewise<double, float>(same), to, {value});
  if (from == types::f32 && to.bits == 16 && is_nearest) return narrowed(d, value, to);
  if (from == types::f64 && to == types::f32 && is_nearest)
    return d.compute(lanewise<float, double>(same), to, {value});
  return std::nullopt;
}

void convert_and_pack(Decoder& d) {
  if (!d.has("sat")) throw Lacking{};
  Slots parts;
  for (const std::size_t place : {2U, 1U})
    parts.push_back(d.compute_by_lane([](const Lane& x) { return saturated(static_cast<s32>(x.a), x.type); },
                                      types::b32, {d.in(place, types::s32)}));
  const Slot pair = packed(d, parts, d.type().bits);
  d.assign(d.type().bits == 16 ? pair : packed(d, {pair, d.in(3, types::b32)}, 16));
}

void convert(Decoder& d) {
  if (d.has("pack")) return convert_and_pack(d);
  const Type to = d.type().element();
  const Type from = d.type(1).element();
  const Options options = read_options(d);
  const bool flushes = d.has("ftz");
  Slots parts;
  for (unsigned element = 0; element < d.type().count; ++element) {
    // Two operands give the upper element first.
    Slot value = d.type(1).count > 1 ? part_of(d, d.in(1, d.type(1)), element, from.bits)
                                     : d.in(d.type().count - element, from);
    if (flushes && from == types::f32)
      value = d.compute(alike<float, 1>([](float a) { return flushed(canonical(a)); }), from, {value});
    const std::optional<Slot> quick = convert_quickly(d, value, from, to, options);
    value = quick ? *quick : d.compute_by_lane(convert_exactly, to, {value}, std::bit_cast<u32>(options));
    parts.push_back(flushes && to == types::f32 ? narrowed(d, value, to, true) : value);
  }
  d.assign(packed(d, parts, to.bits));
}

}  // namespace

Opcodes conversion_opcodes() { return {{"cvt", convert}}; }

}  // namespace conformance::ptx
