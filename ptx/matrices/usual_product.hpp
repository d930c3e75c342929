// Products of 16 rows of 16-bit floats, 16 terms long, into float32, which is most of what tensor cores do.
// They give the bits of the general routine in sums.cpp, and are several times faster since they leave the
// accumulator where the registers have it.
#pragma once

#include "ptx/matrices/usual_sums.hpp"

namespace conformance::ptx {

/// B, of float16 or bfloat16.
class UsualColumns {
 public:
  UsualColumns(Type type, std::span<Pairs> room) : type_(type), pairs_(room) {}

  void take_registers(const Slot* slots, Frame frame);
  /// From memory, with one column after another.
  void take_lines(const std::byte* lines);
  /// From memory, with one term of all columns after another.
  void take_transposed(const std::byte* terms);

  /// Empty if an element is not moderate.
  std::span<const Pairs> pairs() const { return is_moderate_ ? pairs_ : std::span<Pairs>(); }

 private:
  template <class HalfOfColumns>
  void take(HalfOfColumns half_of_columns);

  Type type_;
  std::span<Pairs> pairs_;
  bool is_moderate_ = false;
};

/// A, likewise.
class UsualRows {
 public:
  UsualRows(Type type, const Slot* slots, Frame frame);
  /// From memory, with one row after another.
  UsualRows(Type type, const std::byte* lines);

  /// Adds the product with B to the accumulator `in`, or with null to zeros. Does nothing, and returns false,
  /// if an element is not moderate.
  bool multiply(const UsualColumns& b, const Slot* in, const Slot* out, Frame frame) const;

 private:
  template <class HalfOfRows>
  void take(Type type, HalfOfRows half_of_rows);

  RowTerms rows_;
  bool is_moderate_ = false;
};

/// For mma. Does nothing, and returns false, for any other product than m16n8k16, or as above.
bool try_usual_product(const Instruction& instruction, Frame frame, Mask lanes);

}  // namespace conformance::ptx
