// Products of 16 rows of 16-bit floats, 16 terms long, into float32, which is most of what tensor cores do.
// They give the bits of the general routine in sums.cpp, and are several times faster since they leave the
// accumulator where the registers have it.
#pragma once

#include <span>

#include "ptx/machine/vectors.hpp"

namespace conformance::ptx {

/// Of each term of a sum, below the largest exponent among them.
inline constexpr int kept_bits = 25;
/// With no exponent beyond this, float32 holds every product and the power of two that aligns it.
inline constexpr int moderate_exponent = 48;

/// Eight words of two elements each.
struct Pairs {
  std::array<std::array<float, 8>, 2> values;
  /// What stands for the exponents, a byte each. Those of terms 8 to 15 are packed between the first eight.
  std::array<std::uint32_t, 8> depths;
};

/// A's rows have their terms in order. Each 8 columns of B are 8 of these, one for each two terms, with the
/// even columns first, since two registers of the accumulator hold a row so.
class UsualFactor {
 public:
  /// Of float16 or bfloat16.
  UsualFactor(Type type, std::span<Pairs> room) : is_bfloat_(type == types::bf16), pairs_(room) {}

  void take_rows_of_registers(const Slot* slots, Frame frame);
  /// From memory, with one line after another. A's lines are its rows, and B's its columns.
  void take_rows(const std::byte* lines);
  void take_columns(const std::byte* lines);
  /// From memory, with one term of all columns after another.
  void take_transposed_columns(const std::byte* terms);
  void take_columns_of_registers(const Slot* slots, Frame frame);

  /// Adds the product with B to the accumulator `in`, or with null to zeros. Does nothing, and returns false,
  /// if an element is not moderate.
  bool multiply(const UsualFactor& b, const Slot* in, const Slot* out, Frame frame) const;

 private:
  void take(std::size_t place, Words words);
  void take_row(std::size_t row, Words words);
  void pack_depths_of_columns();

  bool is_bfloat_;
  std::span<Pairs> pairs_;
  Words extreme_{};
};

/// For mma. Does nothing, and returns false, for any other product than m16n8k16, or as above.
bool try_usual_product(const Instruction& instruction, Frame frame, Mask lanes);

}  // namespace conformance::ptx
