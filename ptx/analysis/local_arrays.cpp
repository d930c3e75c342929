#include "ptx/analysis/local_arrays.hpp"

#include <set>

namespace conformance::ptx {

std::map<const Operand*, std::uint64_t> tag_local_arrays(Symbols& symbols, const Function& function,
                                                         const Routine& routine) {
  Kernel& kernel = symbols.kernel();
  Extent whole;
  std::set<std::uint32_t> stack_pointers;
  std::multimap<std::uint64_t, const Operand*> starts;
  for (const Statement& statement : function.statements) {
    const std::vector<Operand>& operands = statement.operands;
    if (operands.size() < 2 || operands[0].kind != Operand::Kind::reg) continue;
    const Operand& source = operands[1];
    if (statement.opcode == "mov.u64" && source.kind == Operand::Kind::variable && stack_pointers.empty() &&
        kernel.module->variables[source.index].space == Space::local &&
        kernel.module->variables[source.index].name.starts_with("__local_depot")) {
      whole = symbols.extent_of(source.index);
      stack_pointers.insert(operands[0].index);
    }
    if (source.kind != Operand::Kind::reg || !stack_pointers.contains(source.index)) continue;
    if (statement.opcode == "cvta.local.u64") stack_pointers.insert(operands[0].index);
    if (statement.opcode == "add.u64" && operands.size() == 3 && operands[2].kind == Operand::Kind::integer &&
        operands[2].value < whole.bytes)
      starts.emplace(operands[2].value, &operands[2]);
  }
  std::map<const Operand*, std::uint64_t> tagged;
  for (auto start = starts.begin(); start != starts.end() && kernel.local_arrays.size() < LocalArray::most;) {
    const auto next = starts.upper_bound(start->first);
    const auto offset = static_cast<std::uint32_t>(start->first);
    const auto end = next != starts.end() ? static_cast<std::uint32_t>(next->first) : whole.bytes;
    kernel.local_arrays.push_back({&routine, {whole.offset + offset, end - offset}});
    for (; start != next; ++start)
      tagged[start->second] = offset + (kernel.local_arrays.size() << LocalArray::tag_shift);
  }
  return tagged;
}

}  // namespace conformance::ptx
