#include "ptx/analysis/flags.hpp"

#include <algorithm>
#include <span>

namespace conformance::ptx {
namespace {

std::span<const Operand> items_of(const Operand& operand) {
  return operand.kind == Operand::Kind::list ? std::span(operand.items) : std::span(&operand, 1);
}

}  // namespace

bool may_load_a_flag(const Function& function, const Statement& load, bool is_float) {
  std::vector<bool> depends(function.registers.size());
  const auto add_results = [&](const Statement& statement) {
    for (const Operand& result : items_of(statement.operands.front())) {
      if (result.kind == Operand::Kind::reg) depends[result.index] = true;
    }
  };
  const auto holds_it = [&](const Operand& operand) {
    return std::ranges::any_of(items_of(operand), [&](const Operand& own) {
      return own.kind == Operand::Kind::reg && depends[own.index];
    });
  };
  add_results(load);
  // Twice, since a loop may test at its top what it has loaded at its end.
  for (int pass = 0; pass < 2; ++pass) {
    for (const Statement& statement : function.statements) {
      if (statement.operands.size() < 2 ||
          std::none_of(statement.operands.begin() + 1, statement.operands.end(), holds_it))
        continue;
      const std::string& opcode = statement.opcode;
      if (opcode.starts_with("set")) return true;
      if (!opcode.starts_with("st.") && !opcode.starts_with("red.")) add_results(statement);
      // It is not followed through memory, where an integer may well be tested later.
      if (opcode.starts_with("st.") && opcode.find(".global") == std::string::npos && !is_float) return true;
    }
  }
  return false;
}

}  // namespace conformance::ptx
