// Instructions for which PTX gives only a largest error. The plain result is the nearest to the true one. The
// other is the neighbour on its far side, and further off where the hardware is known to be.
#include <numbers>

#include "ptx/instructions/elements.hpp"
#include "ptx/instructions/floats.hpp"
#include "ptx/instructions/opcodes.hpp"
#include "ptx/machine/vectors.hpp"

namespace conformance::ptx {
namespace {

/// It keeps a NaN. On the bits, since for a comparison the compiler would work out each outcome apart.
inline float within_200(float x) {
  const u32 magnitude = bits_of(x) & 0x7FFFFFFF;
  const u32 of_nan = static_cast<u32>(static_cast<s32>(0x7F800000 - magnitude) >> 31);
  return float_of(std::min(magnitude, bits_of(200.0F)) | (bits_of(x) & 0x80000000) | of_nan);
}

/// Within 2^-37, and exact for whole numbers. The result must be a normal double.
/// Each step is taken for all the exponents, since the host could not overlap such long chains by itself.
template <std::size_t Count, class Real>
[[gnu::always_inline]] inline std::array<double, Count> two_to_the_each(const Real* exponents) {
  constexpr double shifter = 0x1.8p52;
  std::array<double, Count> shifted;
  std::array<double, Count> rest;
  std::array<double, Count> series;
  for (std::size_t i = 0; i < Count; ++i) {
    shifted[i] = exponents[i] + shifter;
    rest[i] = (exponents[i] - (shifted[i] - shifter)) * std::numbers::ln2;
    series[i] = 1.0 / 362880;
  }
#pragma GCC unroll 9
  for (const double factorial : {40320, 5040, 720, 120, 24, 6, 2, 1, 1}) {
    for (std::size_t i = 0; i < Count; ++i) series[i] = std::fma(series[i], rest[i], 1 / factorial);
  }
  for (std::size_t i = 0; i < Count; ++i)
    series[i] *= std::bit_cast<double>((bits_of(shifted[i]) + 1023) << 52);
  return series;
}
inline double two_to_the(double x) { return two_to_the_each<1>(&x)[0]; }

inline double hyperbolic_tangent(float given) {
  const double x = within_200(given);
  const double far = 1 - 2 / (two_to_the(2 * std::numbers::log2e * x) + 1);
  return std::abs(x) < 0x1p-6 ? x * (1 - x * x * (1.0 / 3 - x * x * (2.0 / 15))) : far;
}

/// The hardware takes whole turns off an angle in float32, which is why its error grows with the angle.
double reduced_angle(float x) {
  const double exact = double{x} * static_cast<float>(std::numbers::inv_pi / 2);
  const auto nearest = static_cast<float>(exact);
  const double turns = std::abs(nearest) > std::abs(exact) ? stepped(nearest, exact - nearest) : nearest;
  return 2 * std::numbers::pi * (turns - std::rint(turns));
}

/// For the slow ones. All lanes often have the same operands, such as their row's sum.
template <unsigned Arity, class Function>
void once_if_uniform(const Instruction& instruction, Frame frame, Mask lanes) {
  Words unlike{};
  for (const Slot slot : std::span(instruction.in.data(), Arity)) {
    for (std::size_t first = 0; first < warp_size; first += 8)
      unlike |= load_from(frame.in(slot) + first) ^ *frame.in(slot);
  }
  if (!is_zero(unlike)) return alike<float, Arity>(Function{})(instruction, frame, lanes);
  alignas(64) std::array<float, warp_size> results;
  [&]<std::size_t... Place>(std::index_sequence<Place...>) {
    results.fill(Function{}(*frame.in<float>(instruction.in[Place])...));
  }(std::make_index_sequence<Arity>{});
  put(frame, instruction.out[0], results, lanes);
}

/// A softmax has one for each element.
void powers_of_two(const Instruction& instruction, Frame frame, Mask lanes) {
  const float* const row = frame.in<float>(instruction.in[0]);
  alignas(64) std::array<float, warp_size> values;
  for (unsigned lane = 0; lane < warp_size; ++lane) values[lane] = within_200(row[lane]);
  const std::array powers = two_to_the_each<warp_size>(values.data());
  for (unsigned lane = 0; lane < warp_size; ++lane)
    values[lane] = canonical(static_cast<float>(powers[lane]));
  put(frame, instruction.out[0], values, lanes);
}

/// `function` takes a sign by which to be wrong, which is zero for the plain result, and then its inputs.
template <unsigned Arity, class Function>
Pure rounded(bool otherwise, Function /*captures_nothing*/) {
  using Nearest =
      decltype([](auto... inputs) { return canonical(static_cast<float>(Function{}(0, inputs...))); });
  if (!otherwise) return once_if_uniform<Arity, Nearest>;
  return alike<float, Arity>([](auto... inputs) {
    const double value = Function{}(1, inputs...);
    const auto nearest = static_cast<float>(value);
    const float moved = stepped(nearest, value - nearest);
    const bool is_normal = std::abs(nearest) > 0x1p-126F && std::abs(nearest) < 0x1.FFFFFEp127F;
    return canonical(is_normal ? moved : nearest);
  });
}

Pure work_of(Decoder& d, std::string_view name, bool is_full) {
  // Cutting off would show the last bit of a float32, so these end where the hardware's do.
  if (d.type().bits == 16 && name == "ex2")
    return rounded<1>(false,
                      [](int, float x) { return std::abs(x) < 0x1p-23 ? 1 : two_to_the(within_200(x)); });
  if (d.type().bits == 16 && name == "tanh")
    return rounded<1>(false, [](int, float x) {
      return std::abs(x) < 0x1p-10 ? x : std::abs(x) >= 8 ? std::copysign(1.0, x) : hyperbolic_tangent(x);
    });
  const bool otherwise = d.rounds_otherwise();
  if (name == "ex2" && !otherwise) return powers_of_two;
  if (name == "ex2") return rounded<1>(true, [](int, float x) { return two_to_the(within_200(x)); });
  if (name == "rcp") return rounded<1>(otherwise, [](int, double x) { return 1 / x; });
  if (name == "sqrt") return rounded<1>(otherwise, [](int, double x) { return std::sqrt(x); });
  if (name == "rsqrt") return rounded<1>(otherwise, [](int, double x) { return 1 / std::sqrt(x); });
  // The added errors are those that the recorded vectors show, and lie well inside the documented ones.
  if (name == "tanh")
    return rounded<1>(otherwise, [](int off, float x) {
      return hyperbolic_tangent(x) * (std::abs(x) > 0x1p-6 && std::abs(x) < 4 ? 1 - off * 0x1p-17 : 1);
    });
  if (name == "lg2")
    return rounded<1>(otherwise, [](int off, double x) {
      return std::log2(x) + (x > 0.5 && x < 2 && x != 1 ? off * 0x1p-23 : 0);
    });
  if (name == "sin")
    return rounded<1>(otherwise,
                      [](int off, float x) { return std::sin(reduced_angle(x)) * (1 - off * 0x1p-23); });
  if (name == "cos")
    return rounded<1>(otherwise, [](int off, float x) {
      return x == 0 ? 1 : std::cos(reduced_angle(x)) * (1 - off * 0x1p-23);
    });
  if (is_full) return rounded<2>(otherwise, [](int, double a, double b) { return a / b; });
  // It multiplies by a reciprocal that has been flushed.
  return rounded<2>(otherwise, [](int, double a, double b) {
    return std::abs(b) > 0x1p126 ? a * std::copysign(0.0, b) : a / b;
  });
}

/// The hardware makes a 16-bit result by cutting off the float32 one, as the recorded vectors show. So it is
/// half a unit too small on average.
Slot truncated(Decoder& d, Slot value) {
  if (d.type().bits > 16) return value;
  const Pure for_float16 = alike<float, 1>([](float a) {
    return std::abs(a) < 0x1p-14F ? std::trunc(a * 0x1p24F) * 0x1p-24F : float_of(bits_of(a) & ~0x1FFFU);
  });
  const Pure for_bfloat16 = alike<float, 1>([](float a) { return float_of(bits_of(a) & ~0xFFFFU); });
  return d.compute(d.type().element() == types::f16 ? for_float16 : for_bfloat16, types::f32, {value});
}

/// With .ftz, only the upper 32 bits are read and written.
void in_float64(Decoder& d) {
  const bool is_short = d.has("ftz");
  const u64 kept = is_short ? ~low_bits(32) : ~u64{0};
  const Pure work = d.name() == "rcp" ? alike<double, 1>([](double x) { return 1 / x; })
                                      : alike<double, 1>([](double x) { return 1 / std::sqrt(x); });
  if (d.name() != "rcp" && d.name() != "rsqrt") throw Lacking{};
  const auto shortened = [&](Slot value) {
    return combined(d, "and", d.type(), value, d.constant(kept, d.type()));
  };
  d.assign(for_each_element(d, {shortened(d.in(1))}, is_short,
                            [&](const Slots& own) { return shortened(d.compute(work, d.type(), own)); }));
}

}  // namespace

void approximate(Decoder& decoder) {
  const bool is_full = decoder.required({"approx", "full"}) == 1;
  if (decoder.type() == types::f64) return in_float64(decoder);
  const Pure work = work_of(decoder, decoder.name(), is_full);
  decoder.assign(for_each_element(
      decoder, decoder.inputs(decoder.name() == "div" ? 2 : 1, decoder.type()), decoder.has("ftz"),
      [&](const Slots& own) { return truncated(decoder, decoder.compute(work, types::f32, own)); }));
}

Opcodes approximation_opcodes() {
  return {{"ex2", approximate}, {"lg2", approximate},  {"sin", approximate},
          {"cos", approximate}, {"tanh", approximate}, {"rsqrt", approximate}};
}

}  // namespace conformance::ptx
