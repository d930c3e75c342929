// Turns one function's statements into instructions. Each opcode has a function that says, with the words of
// this class, what it computes. A modifier that it has not asked about makes the statement one that the
// interpreter lacks.
#pragma once

#include <algorithm>
#include <functional>
#include <initializer_list>

#include "ptx/analysis/symbols.hpp"
#include "ptx/instructions/lanes.hpp"

namespace conformance::ptx {

struct Lacking : std::exception {};

class Decoder {
 public:
  using Words = std::initializer_list<std::string_view>;
  struct Address {
    Space space;
    Slot base;
    u64 offset;
  };
  /// The factors of a product that ptxas may fuse with a sum.
  using Factors = std::pair<Slot, Slot>;

  /// `replaced` has other values for some of the function's numbers.
  Decoder(Symbols& symbols, const Function& function, Rounding rounding,
          std::map<const Operand*, u64> replaced);

  /// Appends to the kernel's code. A branch's target is still the number of a statement.
  void decode(const Statement& statement, bool is_branch_target);
  /// Those from `first_temporary` on are always written before they are read, in one straight stretch.
  u32 register_count() const { return registers_; }
  u32 first_temporary() const { return carry().offset + 1; }

  // The statement.
  const Statement& statement() const { return *statement_; }
  std::string_view name() const { return name_; }
  /// Unlike the rest, this leaves the modifier to be taken later.
  bool sees(std::string_view modifier) const { return std::ranges::count(modifiers_, modifier) > 0; }
  bool has(std::string_view modifier);
  /// The place of the one that it has.
  std::optional<u32> one_of(Words modifiers);
  u32 required(Words modifiers);
  /// The first that starts so.
  std::optional<std::string_view> prefixed(std::string_view prefix);
  void ignore(Words modifiers);
  void ignore_prefixed(std::string_view prefix);
  void ignore_all() { modifiers_.clear(); }
  Type type(std::size_t place = 0) const { return types_.at(place); }
  std::size_t type_count() const { return types_.size(); }
  const Operand& operand(std::size_t place) const { return statement_->operands.at(place); }
  std::size_t operand_count() const { return statement_->operands.size(); }
  /// Those of a list, or else the operand itself.
  std::span<const Operand> items(std::size_t place) const;
  Space space();

  // Values.
  Slot in(const Operand& operand, Type type);
  Slot in(std::size_t place, Type type) { return in(operand(place), type); }
  Slot in(std::size_t place) { return in(place, type()); }
  /// The operands from the second on.
  Slots inputs(std::size_t count, Type type);
  Slot constant(u64 bits, Type type = types::b32) { return symbols_.constant(bits, Slot::width_of(type)); }
  Slot real(float value) { return constant(std::bit_cast<u32>(value)); }
  Slot temporary(Type type) { return {registers_++, Slot::width_of(type)}; }
  Slot carry() const { return {static_cast<u32>(function_.registers.size()), Slot::Width::narrow}; }
  Address address(const Operand& given, Space space);
  Address address(std::size_t place, Space space) { return address(operand(place), space); }
  /// As one value of 64 bits.
  Slot generic(const Address& address);
  /// Its place among a warp's holds, if wgmma may have that register.
  std::optional<u32> hold_of(const Operand& operand) const;
  /// An integer in the cell of `to`, with nothing undefined above it.
  Slot extended(Slot value, Type from, Type to);
  Slot extended(Slot value, Type type) { return extended(value, type, type); }
  Slot negated(Slot predicate);

  // Work.
  Instruction& emit(Flow flow, Slots inputs = {});
  Instruction& last() { return kernel().code.back(); }
  Instruction& effect(Effect work, Slots inputs = {});
  /// `awaited` is such as "the rest of its warpgroup".
  Instruction& attempt(Attempt work, const char* awaited, Slots inputs = {});
  Slot compute(Pure work, Type result, Slots inputs, u32 mode = 0);
  Slot compute_by_lane(Scalar work, Type result, Slots inputs, u32 mode = 0);
  Slot copy(Slot value, std::optional<Slot> to = {});
  /// A register that is wider than `type` is filled according to it.
  void assign(const Operand& operand, Slot value, Type type);
  void assign(Slot value) { assign(operand(0), value, type()); }
  /// Gives the last instruction a result for each of these, of `type`.
  void assign_results(std::span<const Operand> operands, Type type);

  Rounding rounding() const { return rounding_; }
  /// For a result that PTX leaves open. Returns whether to give the less usual one.
  bool rounds_otherwise();
  void note_product(const Operand& product, const Slots& factors);
  std::optional<Factors> factors_of(const Operand& operand);

  Symbols& symbols() const { return symbols_; }
  Kernel& kernel() const { return symbols_.kernel(); }
  const Function& function() const { return function_; }

 private:
  void read_opcode();
  void decode_or_throw();
  Slot register_of(const Operand& operand) const;
  Slot address_of_variable(const Operand& operand, Type type);

  Symbols& symbols_;
  const Function& function_;
  Rounding rounding_;
  u32 registers_;
  std::map<const Operand*, u64> replaced_;
  /// By register.
  std::map<u32, u32> holds_;
  std::map<u32, Factors> products_;

  const Statement* statement_ = nullptr;
  std::size_t first_instruction_ = 0;
  std::string_view name_;
  std::vector<std::string_view> modifiers_;
  std::vector<Type> types_;
  std::optional<Slot> guard_;
};

}  // namespace conformance::ptx
