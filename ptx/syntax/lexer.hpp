// PTX as words, numbers, strings and single marks.
#pragma once

#include <string>

#include "ptx/syntax/module.hpp"

namespace conformance::ptx {

class Lexer {
 public:
  explicit Lexer(std::string_view text) : rest_(text) { next(); }

  /// Empty at the end.
  std::string_view peek() const { return token_; }
  std::string_view next();
  bool take(std::string_view token) { return token_ == token && !next().empty(); }
  void expect(std::string_view token);
  void skip_past(std::string_view token);

  bool at_directive() const { return token_.starts_with('.'); }
  bool at_number() const;
  /// With its sign, if it has one.
  Operand number();
  std::uint64_t count(std::uint64_t most);
  std::string_view name();

  std::uint32_t line() const { return line_; }
  [[noreturn]] void fail(const std::string& cause) const;

 private:
  void skip_blanks();
  std::size_t token_length() const;

  std::string_view rest_;
  std::string_view token_;
  std::uint32_t line_ = 1;
};

}  // namespace conformance::ptx
