#include "ptx/syntax/linking.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

namespace conformance::ptx {
namespace {

template <class Visit>
void for_each_operand(Function& function, Visit visit) {
  for (Statement& statement : function.statements) {
    for (Operand& operand : statement.operands) {
      visit(operand);
      for (Operand& item : operand.items) visit(item);
    }
  }
}

template <class Visit>
void for_each_symbol(const Module& module, Visit visit) {
  for (const auto& [name, function] : module.functions) visit(name, function.linkage);
  for (const Variable& variable : module.variables) {
    if (variable.space == Space::global || variable.space == Space::constant)
      visit(variable.name, variable.linkage);
  }
}

/// Gives new names to those of its own that are taken, such as a static function or a string.
void rename_internal(Module& part, std::size_t number, std::set<std::string>& taken) {
  std::map<std::string, std::string> renamed;
  for_each_symbol(part, [&](const std::string& name, Linkage linkage) {
    if (linkage == Linkage::internal && !taken.insert(name).second)
      renamed[name] = fmt::format("{}.{}", name, number);
  });
  const auto rename = [&](std::string& name) {
    if (const auto found = renamed.find(name); found != renamed.end()) name = found->second;
  };
  for (auto& [name, function] : part.functions) {
    rename(function.name);
    for_each_operand(function, [&](Operand& operand) { rename(operand.name); });
  }
  for (Variable& variable : part.variables) {
    rename(variable.name);
    for (Variable::Address& address : variable.addresses) rename(address.symbol);
  }
}

void append(Module& whole, Module part) {
  const auto variables = static_cast<std::uint32_t>(whole.variables.size());
  const auto locations = static_cast<std::uint32_t>(whole.locations.size());
  const std::uint32_t files = whole.files.empty() ? 0 : whole.files.rbegin()->first + 1;
  // The program's own files come before the device's runtime, whose PTX may be for a later GPU.
  if (whole.architecture == 0) whole.architecture = part.architecture;
  whole.is_specific |= part.is_specific;
  std::ranges::move(part.variables, std::back_inserter(whole.variables));
  for (auto& [number, path] : part.files) whole.files[files + number] = std::move(path);
  for (const auto& [place, caller] : part.locations)
    whole.locations.push_back({{files + place.file, place.line}, caller == 0 ? 0 : locations + caller});
  for (auto& [name, function] : part.functions) {
    for (auto* const places : {&function.parameters, &function.results, &function.locals}) {
      for (std::uint32_t& place : *places) place += variables;
    }
    for (Statement& statement : function.statements)
      statement.location += statement.location == 0 ? 0 : locations;
    for_each_operand(function, [&](Operand& operand) {
      if (operand.kind == Operand::Kind::variable) operand.index += variables;
    });
    const auto [found, is_new] = whole.functions.try_emplace(function.name);
    if (is_new || function.linkage > found->second.linkage) found->second = std::move(function);
  }
}

void resolve_variables(Module& whole) {
  std::map<std::string, std::uint32_t> definitions;
  for (std::uint32_t place = 0; place < whole.variables.size(); ++place) {
    const Variable& own = whole.variables[place];
    if (own.linkage <= Linkage::declared) continue;
    std::uint32_t& chosen = definitions.try_emplace(own.name, place).first->second;
    if (own.linkage > whole.variables[chosen].linkage) chosen = place;
  }
  for (auto& [name, function] : whole.functions) {
    for_each_operand(function, [&](Operand& operand) {
      if (operand.kind != Operand::Kind::variable) return;
      const Variable& own = whole.variables[operand.index];
      if (own.linkage == Linkage::internal) return;
      if (const auto found = definitions.find(own.name); found != definitions.end()) {
        operand.index = found->second;
      } else if (own.space != Space::shared || own.bytes != 0) {
        operand = {.kind = Operand::Kind::name, .name = own.name};
      }
    });
  }
  for (std::uint32_t place = 0; place < whole.variables.size(); ++place) {
    Variable& own = whole.variables[place];
    const auto found = definitions.find(own.name);
    if (own.linkage > Linkage::declared && found->second != place) own.linkage = Linkage::declared;
  }
}

}  // namespace

Module link_modules(std::vector<Module> parts) {
  std::set<std::string> taken;
  for (const Module& part : parts) {
    for_each_symbol(part, [&](const std::string& name, Linkage linkage) {
      if (linkage != Linkage::internal) taken.insert(name);
    });
  }
  Module whole;
  for (std::size_t number = 0; number < parts.size(); ++number) {
    rename_internal(parts[number], number, taken);
    append(whole, std::move(parts[number]));
  }
  resolve_variables(whole);
  return whole;
}

}  // namespace conformance::ptx
