// The functions of one lane that most of a kernel's instructions compute. They have names so that
// execute/compiler.cpp can know them.
#pragma once

#include "ptx/instructions/floats.hpp"

namespace conformance::ptx {

inline constexpr auto same = [](auto a) { return a; };
inline constexpr auto product_plus = [](auto a, auto b, auto c) { return a * b + c; };
inline constexpr auto fused = [](auto a, auto b, auto c) { return std::fma(a, b, c); };
inline constexpr auto wide_product = [](auto a, auto b) {
  return std::conditional_t<std::is_signed_v<decltype(a)>, s64, u64>{a} * b;
};

/// A count may be larger than the width.
inline constexpr auto shifted_left = []<class T>(T a, T count) {
  constexpr T top = 8 * sizeof(T) - 1;
  return (a << (count & top)) & -static_cast<T>(count <= top);
};
inline constexpr auto shifted_right = []<class T>(T a, std::make_unsigned_t<T> count) {
  constexpr std::make_unsigned_t<T> top = 8 * sizeof(T) - 1;
  if constexpr (std::is_signed_v<T>) return a >> (count < top ? count : top);
  return (a >> (count & top)) & -static_cast<T>(count <= top);
};

inline constexpr auto picked = [](auto a, auto b, bool holds) { return holds ? a : b; };
inline constexpr auto joined_halves = [](u32 low, u32 high) { return (low & 0xFFFF) | high << 16; };
inline constexpr auto flushed_by_masks = [](auto a, auto exponent, auto sign) {
  return (a & exponent) == 0 ? a & sign : a;
};

template <class Function>
void on_predicates(const Instruction& instruction, Frame frame, Mask lanes) {
  frame.set_mask(instruction.out[0], lanes,
                 Function{}(*frame.in(instruction.in[0]), *frame.in(instruction.in[1])));
}

/// A NaN gives way to a number, and -0 is below +0.
template <bool IsLeast>
struct Extreme {
  template <class Real>
  Real operator()(Real a, Real b) const {
    const Real of_equals = std::bit_cast<Real>(IsLeast ? bits_of(a) | bits_of(b) : bits_of(a) & bits_of(b));
    return a == b ? of_equals : (std::isnan(b) && !std::isnan(a)) || (IsLeast ? a < b : a > b) ? a : b;
  }
};

inline constexpr auto nearest_float16 = [](float a) { return to_float16(a); };

/// In float32, with the GPU's one NaN.
template <class Function>
struct Canonical {
  float operator()(auto... inputs) const { return canonical(Function{}(inputs...)); }
};

}  // namespace conformance::ptx
