#include "harness/json/lenient_text.hpp"

#include <iconv.h>

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <system_error>

#include "harness/json/json.hpp"
#include "harness/support/names.hpp"

namespace conformance {
namespace {

std::string from_utf16(std::string units) {
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(converter) == -1) {
    throw std::system_error(errno, std::generic_category(), "cannot decode UTF-16");
  }
  std::string text(2 * units.size(), '\0');
  char* from = units.data();
  char* to = text.data();
  std::size_t unread = units.size() / 2 * 2;  // A tool that knows no UTF-16 may have added a newline.
  std::size_t room = text.size();
  iconv(converter, &from, &unread, &to, &room);
  iconv_close(converter);
  if (unread != 0) throw InputError(1, "the file starts like UTF-16 but is not; save it as UTF-8");
  text.resize(text.size() - room);
  return text;
}

bool is_word_character(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '-' || c == '+' || c == '.';
}

std::string strict_word(std::string_view word) {
  if (word == "-0") return "-0.0";  // As an integer it would lose its sign.
  const std::string bare = lower_case(word.substr(word.starts_with('-') || word.starts_with('+') ? 1 : 0));
  return bare == "nan" || bare == "inf" || bare == "infinity" ? '"' + std::string(word) + '"'
                                                              : std::string(word);
}

std::size_t end_of_string(const std::string& text, std::size_t opening) {
  std::size_t i = opening + 1;
  while (i < text.size() && text[i] != '"') i += text[i] == '\\' ? 2 : 1;
  return std::min(i + 1, text.size());
}

}  // namespace

std::string to_parsable_json(std::string_view saved) {
  // Windows PowerShell and Notepad's "Unicode" write UTF-16 with a byte-order mark.
  const bool is_utf16 = saved.starts_with("\xFF\xFE") || saved.starts_with("\xFE\xFF");
  const std::string text = is_utf16 ? from_utf16(std::string(saved)) : std::string(saved);

  std::string parsable;
  std::size_t comma_after_value = std::string::npos;
  char previous = '[';
  for (std::size_t i = 0, end = 0; i < text.size(); i = end) {
    const char c = text[i];
    end = i + 1;
    // Comments are the parser's. They are only stepped over, since they may hold quotes and commas.
    if (text.compare(i, 2, "//") == 0) {
      end = std::min(text.find_first_of("\r\n", i), text.size());
    } else if (text.compare(i, 2, "/*") == 0) {
      end = text.find("*/", i + 2);
      if (end == std::string::npos) return parsable + "/*";  // So that the error is on its first line.
      end += 2;
    } else if (std::isspace(static_cast<unsigned char>(c)) == 0) {
      if ((c == ']' || c == '}') && comma_after_value != std::string::npos) parsable[comma_after_value] = ' ';
      comma_after_value = c == ',' && previous != '[' && previous != '{' && previous != ','
                              ? parsable.size()
                              : std::string::npos;
      previous = c;
      if (c == '"') end = end_of_string(text, i);
      while (is_word_character(c) && end < text.size() && is_word_character(text[end])) ++end;
    }
    const std::string_view token = std::string_view(text).substr(i, end - i);
    parsable += is_word_character(c) ? strict_word(token) : token;
  }
  return parsable;
}

}  // namespace conformance
