#include "ptx/analysis/held_registers.hpp"

#include <span>

namespace conformance::ptx {
namespace {

std::vector<std::uint32_t> registers_in(const Operand& operand) {
  std::vector<std::uint32_t> all;
  for (const Operand& item :
       operand.kind == Operand::Kind::list ? std::span(operand.items) : std::span(&operand, 1)) {
    if (item.kind == Operand::Kind::reg) all.push_back(item.index);
  }
  return all;
}

}  // namespace

std::map<std::uint32_t, std::uint32_t> number_held_registers(const Function& function, std::uint32_t& count) {
  std::vector<std::uint32_t> pending;
  for (const Statement& statement : function.statements) {
    if (!statement.opcode.starts_with("wgmma")) continue;
    for (const Operand& operand : statement.operands) {
      if (operand.kind != Operand::Kind::list) continue;
      for (const std::uint32_t own : registers_in(operand)) pending.push_back(own);
    }
  }
  if (pending.empty()) return {};
  std::multimap<std::uint32_t, const Operand*> moved_to;
  for (const Statement& statement : function.statements) {
    if (!statement.opcode.starts_with("mov.") || statement.operands.size() != 2) continue;
    for (const std::uint32_t source : registers_in(statement.operands[1]))
      moved_to.emplace(source, statement.operands.data());
  }
  std::map<std::uint32_t, std::uint32_t> numbers;
  while (!pending.empty()) {
    const std::uint32_t own = pending.back();
    pending.pop_back();
    if (!numbers.emplace(own, count).second) continue;
    ++count;
    for (auto [move, end] = moved_to.equal_range(own); move != end; ++move) {
      for (const std::uint32_t result : registers_in(*move->second)) pending.push_back(result);
    }
  }
  return numbers;
}

}  // namespace conformance::ptx
