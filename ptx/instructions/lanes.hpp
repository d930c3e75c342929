// Turns a function of one lane's values into an instruction's work on a whole warp, in loops that compilers
// vectorise.
#pragma once

#include <array>
#include <cstring>
#include <utility>

#include "ptx/machine/instruction.hpp"

namespace conformance::ptx {

using u16 = std::uint16_t;
using u32 = std::uint32_t;
using s32 = std::int32_t;
using u64 = std::uint64_t;
using s64 = std::int64_t;
__extension__ using s128 = __int128;
__extension__ using u128 = unsigned __int128;

/// As wide as a cell of T, since a loop over elements of one size vectorises best.
template <class T>
using BitsOf = std::conditional_t<sizeof(T) == 8, u64, u32>;

constexpr u64 low_bits(unsigned count) { return count >= 64 ? ~u64{0} : (u64{1} << count) - 1; }

/// The number that the low bits hold.
constexpr s128 number_in(u64 bits, Type type) {
  const unsigned unused = 64U - type.bits;
  return type.is_signed() ? s128{static_cast<s64>(bits << unused) >> unused} : s128{bits << unused >> unused};
}
constexpr s128 largest_of(Type type) { return low_bits(type.bits - (type.is_signed() ? 1U : 0U)); }
constexpr s128 least_of(Type type) { return type.is_signed() ? -largest_of(type) - 1 : 0; }
constexpr u64 saturated(s128 number, Type type) {
  return static_cast<u64>(number < least_of(type)     ? least_of(type)
                          : number > largest_of(type) ? largest_of(type)
                                                      : number);
}

/// Other lanes keep what they have.
template <class T>
[[gnu::always_inline]] inline void put(Frame frame, Slot slot, const std::array<T, warp_size>& values,
                                       Mask lanes) {
  T* const cells = frame.out<T>(slot);
  if (lanes == all_lanes) {
#pragma GCC ivdep
    for (unsigned lane = 0; lane < warp_size; ++lane) cells[lane] = values[lane];
    return;
  }
#pragma GCC ivdep
#pragma GCC unroll 1
  for (unsigned lane = 0; lane < warp_size; ++lane) {
    const T before = cells[lane];
    cells[lane] = (lanes & lane_bits<BitsOf<T>>[lane]) != 0 ? values[lane] : before;
  }
}

namespace detail {

template <class Result, class Input>
[[gnu::always_inline]] inline Input value_at(const Input* cells, unsigned lane) {
  return cells[lane];
}
template <class Result>
[[gnu::always_inline]] inline bool value_at(Mask predicate, unsigned lane) {
  return (predicate & lane_bits<BitsOf<Result>>[lane]) != 0;
}

template <class Input>
auto row_of(Frame frame, Slot slot) {
  if constexpr (std::is_same_v<Input, bool>) {
    return *frame.in(slot);
  } else {
    return frame.in<Input>(slot);
  }
}

template <class Function, class Result, class... Rows>
[[gnu::always_inline]] inline void apply(const Instruction& instruction, Frame frame, Mask lanes,
                                         Rows... rows) {
  if constexpr (std::is_same_v<Result, bool>) {
    using Bits = std::common_type_t<BitsOf<std::remove_pointer_t<Rows>>...>;
    Bits holds = 0;
#pragma GCC unroll 1
    for (unsigned lane = 0; lane < warp_size; ++lane)
      holds |= lane_bits<Bits>[lane] & -static_cast<Bits>(Function{}(rows[lane]...));
    frame.set_mask(instruction.out[0], lanes, static_cast<Mask>(holds) ^ instruction.mode);
  } else {
    if (lanes == all_lanes) {
      // Two rows are the same or apart.
      Result* const cells = frame.out<Result>(instruction.out[0]);
#pragma GCC ivdep
      for (unsigned lane = 0; lane < warp_size; ++lane)
        cells[lane] = static_cast<Result>(Function{}(value_at<Result>(rows, lane)...));
      return;
    }
    alignas(64) std::array<Result, warp_size> results;
    for (unsigned lane = 0; lane < warp_size; ++lane)
      results[lane] = static_cast<Result>(Function{}(value_at<Result>(rows, lane)...));
    put(frame, instruction.out[0], results, lanes);
  }
}

template <class Function, class Result, class... Inputs>
[[gnu::flatten]] void run(const Instruction& instruction, Frame frame, Mask lanes) {
  [&]<std::size_t... Place>(std::index_sequence<Place...>) {
    apply<Function, Result>(instruction, frame, lanes, row_of<Inputs>(frame, instruction.in[Place])...);
  }(std::index_sequence_for<Inputs...>{});
}

}  // namespace detail

/// The function also sees what idle lanes hold, so it must take any bits. A predicate result is flipped by
/// the instruction's mode.
template <class Result, class... Inputs, class Function>
Pure lanewise(Function /*captures_nothing*/) {
  return detail::run<Function, Result, Inputs...>;
}

/// For inputs and a result of one type.
template <class T, unsigned Arity, class Function>
Pure alike(Function function) {
  if constexpr (Arity == 1) return lanewise<T, T>(function);
  if constexpr (Arity == 2) return lanewise<T, T, T>(function);
  if constexpr (Arity == 3) return lanewise<T, T, T, T>(function);
}

template <unsigned Arity, class Function>
Pure by_width(Type type, Function function) {
  return type.bytes() > 4 ? alike<u64, Arity>(function) : alike<u32, Arity>(function);
}

/// Calls `make` with a zero of the type in which an integer's cell is to be read.
template <class Make>
Pure by_sign(Type type, Make make) {
  if (type.bytes() > 4) return type.is_signed() ? make(s64{}) : make(u64{});
  return type.is_signed() ? make(s32{}) : make(u32{});
}

}  // namespace conformance::ptx
