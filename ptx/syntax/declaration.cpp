#include "ptx/syntax/declaration.hpp"

#include <algorithm>
#include <bit>

namespace conformance::ptx {
namespace {

constexpr std::uint64_t most_bytes = std::uint64_t{1} << 36;

void append_element(Lexer& lexer, Variable& variable, Type type) {
  std::uint64_t bits = 0;
  if (lexer.at_number()) {
    const Operand number = lexer.number();
    const bool narrows = number.kind == Operand::Kind::float64 && type == types::f32;
    bits = narrows ? std::bit_cast<std::uint32_t>(static_cast<float>(std::bit_cast<double>(number.value)))
                   : number.value;
  }
  // In an array of bytes, an address is written as eight masks, such as 0xFF00(generic(x)).
  const bool is_masked = lexer.take("(");
  if (is_masked || (lexer.peek() != "," && lexer.peek() != "}" && lexer.peek() != ";")) {
    const bool is_wrapped = lexer.take("generic") && lexer.take("(");
    Variable::Address address{variable.initial.size(), std::string(lexer.name()), 0};
    if (is_wrapped) lexer.expect(")");
    if (lexer.take("+")) address.offset = lexer.number().value;
    if (is_masked) lexer.expect(")");
    if (!is_masked || bits == 0xFF) variable.addresses.push_back(std::move(address));
  }
  for (unsigned i = 0; i < type.bytes(); ++i)
    variable.initial.push_back(static_cast<std::byte>(i < 8 ? bits >> 8 * i : 0));
}

void parse_initial(Lexer& lexer, Variable& variable, Type type) {
  int depth = 0;
  do {
    while (lexer.take("{")) ++depth;
    append_element(lexer, variable, type);
    while (depth > 0 && lexer.take("}")) --depth;
  } while (depth > 0 && lexer.take(","));
  if (variable.bytes == 0) variable.bytes = variable.initial.size();
  const auto sticks_out = [&](const Variable::Address& address) { return address.at + 8 > variable.bytes; };
  if (variable.initial.size() > variable.bytes || std::ranges::any_of(variable.addresses, sticks_out))
    lexer.fail(variable.name + " has more values than it holds");
}

}  // namespace

std::vector<Variable> parse_variables(Lexer& lexer, Space space, bool is_only_one) {
  Variable common{.name = {}, .space = space};
  Type type = types::b64;  // That of a texture's or surface's handle.
  std::uint64_t elements = 1;
  // What follows .ptr describes the memory that a parameter points to.
  for (bool is_of_target = false; lexer.at_directive();) {
    const std::string_view word = lexer.next().substr(1);
    is_of_target |= word == "ptr";
    if (word == "align") {
      const std::uint64_t alignment = lexer.count(1 << 16);
      if (!std::has_single_bit(alignment)) lexer.fail("an alignment must be a power of two");
      if (!is_of_target) common.alignment = alignment;
    } else if (word == "attribute") {
      lexer.expect("(");
      common.is_managed = lexer.peek() == ".managed";
      lexer.skip_past(")");
    } else if (word == "v2" || word == "v4") {
      elements = word == "v2" ? 2 : 4;
    } else {
      type = type_named(word).value_or(type);
    }
  }
  common.bytes = elements * type.bytes();
  common.alignment = std::max(common.alignment, common.bytes);
  std::vector<Variable> variables;
  do {
    Variable& variable = variables.emplace_back(common);
    variable.name = lexer.name();
    while (lexer.take("[")) {
      variable.bytes *=
          lexer.peek() == "]" ? 0 : lexer.count(most_bytes / std::max<std::uint64_t>(variable.bytes, 1));
      lexer.expect("]");
    }
    if (lexer.take("=")) parse_initial(lexer, variable, type);
  } while (!is_only_one && lexer.take(","));
  return variables;
}

}  // namespace conformance::ptx
