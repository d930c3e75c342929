#include "ptx/analysis/symbols.hpp"

#include <algorithm>

#include "ptx/memory/area.hpp"

namespace conformance::ptx {

std::optional<std::uint64_t> function_address(const Module& module, std::string_view name) {
  const auto found = module.functions.find(name);
  if (found == module.functions.end()) return std::nullopt;
  return start_of(Window::code) +
         16 * static_cast<std::uint64_t>(std::distance(module.functions.begin(), found));
}

Slot Symbols::constant(std::uint64_t bits, Slot::Width width) {
  const auto [found, is_new] = constants_.try_emplace({width, bits}, Slot{constant_bytes_, width, true});
  const Slot slot = found->second;
  if (!is_new) return slot;
  constant_bytes_ += std::max<std::uint32_t>(slot.bytes(), sizeof(CacheLine));
  kernel_.constants.resize(constant_bytes_);
  for (unsigned lane = 0; lane < warp_size; ++lane)
    Frame{kernel_.constants.data(), nullptr}.set(slot, lane, bits);
  return slot;
}

Routine& Symbols::lay_out(const Function& function) {
  constexpr std::uint64_t most_bytes = 512 << 10;
  Routine& routine = kernel_.routines[*function_address(*kernel_.module, function.name)];
  const auto place = [&](std::uint32_t index, std::uint32_t& used) {
    const Variable& variable = kernel_.module->variables[index];
    const std::uint64_t offset = (used + variable.alignment - 1) / variable.alignment * variable.alignment;
    if (offset + variable.bytes > most_bytes)
      throw ReadError(variable.name + " needs more local memory than a thread can have");
    used = static_cast<std::uint32_t>(offset + variable.bytes);
    extents_[index] = {static_cast<std::uint32_t>(offset), static_cast<std::uint32_t>(variable.bytes)};
  };
  for (const std::uint32_t index : function.locals) place(index, routine.stack_bytes);
  routine.stack_bytes = (routine.stack_bytes + 15) / 16 * 16;
  for (const std::uint32_t index : function.parameters) {
    if (function.is_kernel) place(index, kernel_.parameter_bytes);
    routine.parameters.push_back(extent_of(index));
  }
  for (const std::uint32_t index : function.results) routine.results.push_back(extent_of(index));
  return routine;
}

void Symbols::lay_out_shared(std::span<const Function* const> functions) {
  const std::vector<Variable>& variables = kernel_.module->variables;
  const auto note = [&](const Operand& operand) {
    if (operand.kind == Operand::Kind::variable && variables[operand.index].space == Space::shared)
      shared_arrays_[operand.index] = 0;
  };
  // Only swizzles and descriptors depend on the places. Without them, every array starts at the first.
  bool needs_places = false;
  for (const Function* function : functions) {
    for (const Statement& statement : function->statements) {
      needs_places |=
          statement.opcode.starts_with("wgmma") || statement.opcode.find(".bulk") != std::string::npos;
      for (const Operand& operand : statement.operands) {
        note(operand);
        std::ranges::for_each(operand.items, note);
      }
    }
  }
  std::uint64_t end = shared_address::first_place;
  const auto place = [&](std::uint64_t alignment, std::uint64_t bytes) {
    const std::uint64_t start = (end + alignment - 1) / alignment * alignment;
    end = needs_places ? start + bytes : end;
    return static_cast<std::uint32_t>(start);
  };
  std::uint64_t dynamic_alignment = 16;
  for (auto& [index, number] : shared_arrays_) {
    const Variable& own = variables[index];
    if (own.bytes == 0) {
      dynamic_alignment = std::max(dynamic_alignment, own.alignment);
      continue;
    }
    number = kernel_.shared.size();
    kernel_.shared.push_back({"the shared array " + readable_name(own.name), own.bytes,
                              shared_address::of_array(number, place(own.alignment, own.bytes))});
  }
  kernel_.shared.front().address = place(dynamic_alignment, 0);
}

std::uint64_t Symbols::address_of(std::uint32_t variable) {
  const Variable& own = kernel_.module->variables[variable];
  if (own.space == Space::local) return extent_of(variable).offset;
  if (own.space == Space::parameter) return start_of(Window::parameter) + extent_of(variable).offset;
  if (own.space != Space::shared) return addresses_[variable];
  return kernel_.shared[shared_arrays_.at(variable)].address;
}

}  // namespace conformance::ptx
