#include "ptx/syntax/lexer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <utility>

namespace conformance::ptx {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_of_word(char c) {
  return is_digit(c) || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '_' || c == '$' || c == '%';
}

template <class T, class... Base>
bool read_whole(std::string_view text, T& value, Base... base) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base...);
  return error == std::errc{} && end == text.data() + text.size();
}

}  // namespace

void Lexer::skip_blanks() {
  while (!rest_.empty()) {
    std::size_t length = static_cast<unsigned char>(rest_[0]) <= ' ' ? 1 : 0;
    if (rest_[0] == '/' && rest_.starts_with("//")) length = std::min(rest_.find('\n'), rest_.size());
    if (rest_[0] == '/' && rest_.starts_with("/*"))
      length = std::min(rest_.find("*/", 2), rest_.size() - 2) + 2;
    if (length == 0) return;
    line_ += static_cast<std::uint32_t>(std::ranges::count(rest_.substr(0, length), '\n'));
    rest_.remove_prefix(length);
  }
}

std::size_t Lexer::token_length() const {
  if (rest_.empty()) return 0;
  if (rest_[0] == '"') return std::min(rest_.find('"', 1), rest_.size() - 1) + 1;
  const bool is_directive = rest_[0] == '.';
  if (!is_directive && !is_of_word(rest_[0])) return 1;
  std::size_t length = 1;
  while (length < rest_.size()) {
    const char c = rest_[length];
    const bool is_exponent = (c == '-' || c == '+') && is_digit(rest_[0]) &&
                             (rest_[length - 1] | 0x20) == 'e' &&
                             rest_.substr(0, length).find('.') != std::string_view::npos;
    if (is_of_word(c) || (c == '.' && !is_directive) || is_exponent) {
      ++length;
    } else if (rest_.substr(length).starts_with("::")) {
      length += 2;
    } else {
      break;
    }
  }
  return length;
}

std::string_view Lexer::next() {
  skip_blanks();
  const std::size_t length = token_length();
  const std::string_view current = std::exchange(token_, rest_.substr(0, length));
  rest_.remove_prefix(length);
  return current;
}

void Lexer::fail(const std::string& cause) const {
  throw ReadError(fmt::format("line {} of the PTX: {}", line_, cause));
}

void Lexer::expect(std::string_view token) {
  if (!take(token)) fail(fmt::format("expected '{}', not '{:.40}'", token, token_));
}

void Lexer::skip_past(std::string_view token) {
  while (!token_.empty() && token_ != token) next();
  expect(token);
}

bool Lexer::at_number() const { return token_ == "-" || (!token_.empty() && is_digit(token_[0])); }

Operand Lexer::number() {
  const bool is_negative = take("-");
  std::string_view text = token_;
  const char form = text.size() > 2 && text[0] == '0' ? static_cast<char>(text[1] | 0x20) : '\0';
  Operand result;
  bool is_valid = false;
  if (form == 'f' || form == 'd') {
    result.kind = form == 'f' ? Operand::Kind::float32 : Operand::Kind::float64;
    is_valid = read_whole(text.substr(2), result.value, 16);
  } else if (double real = 0; text.find('.') != std::string_view::npos) {
    is_valid = read_whole(text, real);
    result = {.kind = Operand::Kind::float64, .value = std::bit_cast<std::uint64_t>(real)};
  } else {
    if (text.ends_with('U')) text.remove_suffix(1);
    is_valid = form == 'x' || form == 'b' ? read_whole(text.substr(2), result.value, form == 'x' ? 16 : 2)
                                          : read_whole(text, result.value, text.starts_with('0') ? 8 : 10);
  }
  if (!is_valid) fail(fmt::format("expected a number, not '{:.40}'", token_));
  next();
  if (is_negative) {
    result.value = result.kind == Operand::Kind::integer
                       ? -result.value
                       : result.value ^ std::uint64_t{1} << (result.kind == Operand::Kind::float32 ? 31 : 63);
  }
  return result;
}

std::uint64_t Lexer::count(std::uint64_t most) {
  const Operand given = number();
  if (given.kind != Operand::Kind::integer || given.value > most)
    fail(fmt::format("expected a whole number up to {}", most));
  return given.value;
}

std::string_view Lexer::name() {
  if (token_.empty() || !is_of_word(token_[0]) || is_digit(token_[0]))
    fail(fmt::format("expected a name, not '{:.40}'", token_));
  return next();
}

}  // namespace conformance::ptx
