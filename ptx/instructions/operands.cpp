// How the decoder reads and writes a statement's operands.
#include "ptx/instructions/common_work.hpp"
#include "ptx/instructions/opcodes.hpp"
#include "ptx/machine/state.hpp"

namespace conformance::ptx {
namespace {

u64 bits_of_number(const Operand& number, Type type) {
  if (number.kind == Operand::Kind::float64 && type.bytes() == 4)
    return std::bit_cast<u32>(static_cast<float>(std::bit_cast<double>(number.value)));
  if (number.kind == Operand::Kind::float32 && type == types::f64)
    return std::bit_cast<u64>(double{std::bit_cast<float>(static_cast<u32>(number.value))});
  return type.bytes() > 4 ? number.value : number.value & low_bits(32);
}

void copy_predicate(const Instruction& instruction, Frame frame, Mask lanes) {
  frame.set_mask(instruction.out[0], lanes, *frame.in(instruction.in[0]) ^ instruction.mode);
}

void find_on_stack(const Instruction& instruction, Warp& warp, Mask lanes) {
  warp.in_each_frame([&](Frame frame) {
    for_each_lane(lanes, [&](unsigned lane) {
      frame.set(instruction.out[0], lane, warp.threads[lane].stack_base + instruction.immediate);
    });
  });
}

}  // namespace

Slot Decoder::register_of(const Operand& operand) const {
  if (operand.kind != Operand::Kind::reg || function_.registers[operand.index].bits > 64) throw Lacking{};
  return {operand.index, Slot::width_of(function_.registers[operand.index])};
}

Slot Decoder::address_of_variable(const Operand& operand, Type type) {
  const u64 address = symbols_.address_of(operand.index) + operand.value;
  if (kernel().module->variables[operand.index].space != Space::local || function_.is_kernel)
    return constant(address, type);
  effect(find_on_stack).immediate = address;
  return last().out.emplace_back(temporary(type));
}

Slot Decoder::in(const Operand& operand, Type type) {
  Slot slot;
  switch (operand.kind) {
    case Operand::Kind::reg:
      slot = register_of(operand);
      break;
    case Operand::Kind::variable:
      return address_of_variable(operand, type);
    case Operand::Kind::name:
      if (const std::optional<u64> address = function_address(*kernel().module, operand.name))
        return constant(*address, type);
      slot = special_register(*this, operand.name);
      break;
    case Operand::Kind::list:
      if (operand.items.size() != 1) throw Lacking{};
      return in(operand.items[0], type);
    case Operand::Kind::label:
      throw Lacking{};
    default:
      slot = constant(replaced_.contains(&operand) ? replaced_.at(&operand) : bits_of_number(operand, type),
                      type);
  }
  if ((slot.width == Slot::Width::predicate) != type.is_predicate()) throw Lacking{};
  if (type.is_predicate()) return operand.is_negated ? negated(slot) : slot;
  if (operand.is_negated) throw Lacking{};
  if (slot.width == Slot::width_of(type)) return slot;
  return compute(slot.width == Slot::Width::wide ? lanewise<u32, u64>(same) : lanewise<u64, u32>(same), type,
                 {slot});
}

Slots Decoder::inputs(std::size_t count, Type type) {
  Slots slots;
  for (std::size_t i = 1; i <= count; ++i) slots.push_back(in(i, type));
  return slots;
}

Decoder::Address Decoder::address(const Operand& given, Space space) {
  const bool is_variable = given.kind == Operand::Kind::variable;
  if (is_variable) space = kernel().module->variables[given.index].space;
  if (space == Space::parameter && !function_.is_kernel) space = Space::local;
  if (given.kind != Operand::Kind::reg) return {space, in(given, types::b64), 0};
  if (register_of(given).width == Slot::Width::predicate) throw Lacking{};
  return {space, register_of(given), given.value};
}

Slot Decoder::generic(const Address& address) {
  const u64 window = start_of(window_for(address.space));
  const Slot base =
      address.base.width == Slot::Width::wide ? address.base : extended(address.base, types::u32, types::b64);
  const Pure work = lanewise<u64, u64, u64, u64>(
      [](u64 start, u64 offset, u64 top) { return top == 0 ? start + offset : (u32(start + offset) | top); });
  return compute(work, types::b64,
                 {base, constant(address.offset, types::b64), constant(window, types::b64)});
}

std::optional<u32> Decoder::hold_of(const Operand& operand) const {
  const auto found = operand.kind == Operand::Kind::reg ? holds_.find(operand.index) : holds_.end();
  return found != holds_.end() ? std::optional(found->second) : std::nullopt;
}

Slot Decoder::extended(Slot value, Type from, Type to) {
  if (from.bits < 32 && from.is_signed()) {
    value = compute(
        lanewise<s32, s32, s32>([](s32 a, s32 unused) { return a << (unused & 31) >> (unused & 31); }), from,
        {value, constant(32U - from.bits)});
  } else if (from.bits < 32) {
    value = compute(alike<u32, 2>(std::bit_and{}), from, {value, constant(low_bits(from.bits))});
  }
  if (value.width == Slot::width_of(to)) return value;
  return compute(to.bits < 64       ? lanewise<u32, u64>(same)
                 : from.is_signed() ? lanewise<s64, s32>(same)
                                    : lanewise<u64, u32>(same),
                 to, {value});
}

Slot Decoder::negated(Slot predicate) { return compute(copy_predicate, types::pred, {predicate}, all_lanes); }

Slot Decoder::copy(Slot value, std::optional<Slot> to) {
  const Type type = value.width == Slot::Width::predicate ? types::pred
                    : value.width == Slot::Width::wide    ? types::b64
                                                          : types::b32;
  const Slot made = compute(type.is_predicate() ? copy_predicate : by_width<1>(type, same), type, {value});
  return last().out[0] = to.value_or(made);
}

void Decoder::assign(const Operand& operand, Slot value, Type type) {
  if (operand.name == "_") return;
  if (operand.kind == Operand::Kind::list && operand.items.size() == 1)
    return assign(operand.items[0], value, type);
  const Slot to = register_of(operand);
  products_.erase(operand.index);
  if (to.width == Slot::Width::wide && value.width == Slot::Width::narrow)
    value = extended(value, type.with_bits(32), types::b64);
  if (to.width != value.width) throw Lacking{};
  const bool is_just_made = kernel().code.size() > first_instruction_ && last().out.size() == 1 &&
                            last().out[0] == value && value.offset >= first_temporary();
  if (is_just_made) {
    last().out[0] = to;
  } else {
    copy(value, to);
  }
}

void Decoder::assign_results(std::span<const Operand> operands, Type type) {
  Slots results;
  for (const Operand& operand : operands) {
    const bool fits = operand.name != "_" && register_of(operand).width == Slot::width_of(type);
    if (fits) products_.erase(operand.index);
    results.push_back(fits ? register_of(operand) : temporary(type));
  }
  last().out.insert(last().out.end(), results.begin(), results.end());
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (results[i].offset >= first_temporary()) assign(operands[i], results[i], type);
  }
}

}  // namespace conformance::ptx
