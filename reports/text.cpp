#include "reports/text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <ctime>
#include <nlohmann/json.hpp>

namespace conformance {
namespace {

std::string replaced(std::string_view text, char character, std::string_view replacement) {
  std::string result;
  for (const char c : text) result += c == character ? replacement : std::string_view(&c, 1);
  return result;
}

std::string shell_word(std::string_view word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("_-./=,:+@").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return std::string(word);
  if (printable(word) == word) return "'" + replaced(word, '\'', R"('\'')") + "'";
  return "$'" + printable(replaced(replaced(word, '\\', R"(\\)"), '\'', R"(\')")) + "'";
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto c = static_cast<unsigned char>(text[i]);
    const auto next = static_cast<unsigned char>(i + 1 < text.size() ? text[i + 1] : 0);
    if (c == 0xC2 && next >= 0x80 && next < 0xA0) {  // Terminals obey these too.
      result += fmt::format("\\xc2\\x{:02x}", next);
      ++i;
    } else {
      result += c < 0x20 || c == 0x7F ? fmt::format("\\x{:02x}", c) : std::string(1, text[i]);
    }
  }
  return result;
}

std::string printable_lines(std::string_view text) {
  const std::size_t end = text.find('\n');
  return printable(text.substr(0, end)) +
         (end == std::string_view::npos ? "" : "\n  " + printable_lines(text.substr(end + 1)));
}

std::string xml_text(std::string_view text) {
  const nlohmann::json repaired = nlohmann::json::parse(
      nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  std::string result = replaced(replaced(repaired.get<std::string>(), '&', "&amp;"), '<', "&lt;");
  result = replaced(replaced(replaced(result, '>', "&gt;"), '"', "&quot;"), '\n', "&#10;");
  for (const char* forbidden : {"\uFFFE", "\uFFFF"}) {
    for (std::size_t at = 0; (at = result.find(forbidden, at)) != std::string::npos;) {
      result.replace(at, 3, "\uFFFD");
    }
  }
  return printable(result);
}

std::string markdown_code(std::string_view text) {
  std::string fence = "`";
  while (text.find(fence) != std::string_view::npos) fence += '`';
  // A table cell ends at a bar even inside a span, and an escape would show outside one.
  const std::string body = replaced(printable(text), '|', "\\x7c");
  const char* gap = fence.size() > 1 || body.empty() ? " " : "";
  return fence + gap + body + gap + fence;
}

std::string shell_command(const std::vector<std::string>& words) {
  std::string command;
  for (const std::string& word : words) command += (command.empty() ? "" : " ") + shell_word(word);
  return command;
}

std::string utc_now() {
  const std::time_t now = std::time(nullptr);
  std::tm fields{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&now, &fields));
  return text.data();
}

}  // namespace conformance
