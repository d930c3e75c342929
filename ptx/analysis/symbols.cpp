#include "ptx/analysis/symbols.hpp"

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

std::uint64_t Symbols::address_of(std::uint32_t variable) {
  const Variable& own = kernel_.module->variables[variable];
  if (own.space == Space::local) return extent_of(variable).offset;
  if (own.space == Space::parameter) return start_of(Window::parameter) + extent_of(variable).offset;
  if (own.space != Space::shared) return addresses_[variable];
  if (own.bytes == 0) return shared_array_address(0);
  const auto [found, is_new] = shared_arrays_.try_emplace(variable, kernel_.shared.size());
  if (is_new) kernel_.shared.push_back({"the shared array " + readable_name(own.name), own.bytes});
  return shared_array_address(found->second);
}

}  // namespace conformance::ptx
