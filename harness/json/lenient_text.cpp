#include "harness/json/lenient_text.hpp"

#include <algorithm>
#include <boost/locale/encoding_utf.hpp>
#include <cctype>

#include "harness/json/json.hpp"
#include "harness/support/names.hpp"

namespace conformance {
namespace {

/// Windows PowerShell and Notepad's "Unicode" write UTF-16 with a byte-order mark.
std::string to_utf8(std::string_view text) {
  const bool little = text.starts_with("\xFF\xFE");
  if (!little && !text.starts_with("\xFE\xFF")) {
    return std::string(text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0));
  }
  std::u16string units;
  for (std::size_t i = 2; i + 1 < text.size(); i += 2) {
    const auto byte = [&](std::size_t at) { return static_cast<unsigned char>(text[at]); };
    units += static_cast<char16_t>(little ? byte(i) | byte(i + 1) << 8 : byte(i) << 8 | byte(i + 1));
  }
  try {
    return boost::locale::conv::utf_to_utf<char>(units, boost::locale::conv::stop);
  } catch (const boost::locale::conv::conversion_error&) {
    throw InputError(1, "the file starts like UTF-16 but is not; save it as UTF-8");
  }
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

std::string to_strict_json(std::string_view saved) {
  std::string text = to_utf8(saved);
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r' && (i + 1 == text.size() || text[i + 1] != '\n')) text[i] = '\n';
  }
  const auto newlines = [&](std::size_t from, std::size_t to) {
    return std::ranges::count(std::string_view(text).substr(from, to - from), '\n');
  };

  std::string strict;
  std::size_t comma_after_value = std::string::npos;
  char previous = '[';
  for (std::size_t i = 0, end = 0; i < text.size(); i = end) {
    const char c = text[i];
    end = i + 1;
    if (text.compare(i, 2, "//") == 0) {
      end = std::min(text.find('\n', i), text.size());
    } else if (text.compare(i, 2, "/*") == 0) {
      end = text.find("*/", i + 2);
      if (end == std::string::npos) {
        throw InputError(static_cast<int>(newlines(0, i)) + 1, "this comment never ends");
      }
      end += 2;
      strict += ' ' + std::string(static_cast<std::size_t>(newlines(i, end)), '\n');
    } else if (std::isspace(static_cast<unsigned char>(c)) != 0) {
      strict += c;
    } else if (c == '\0') {
      // The parser would take it for the end, and drop the rest of the file.
      throw InputError(static_cast<int>(newlines(0, i)) + 1,
                       "the file holds a NUL byte; save it as UTF-8 text");
    } else {
      if ((c == ']' || c == '}') && comma_after_value != std::string::npos) strict[comma_after_value] = ' ';
      comma_after_value = c == ',' && previous != '[' && previous != '{' && previous != ','
                              ? strict.size()
                              : std::string::npos;
      previous = c;
      if (c == '"') end = end_of_string(text, i);
      while (is_word_character(c) && end < text.size() && is_word_character(text[end])) ++end;
      const std::string_view token = std::string_view(text).substr(i, end - i);
      strict += is_word_character(c) ? strict_word(token) : token;
    }
  }
  return strict;
}

}  // namespace conformance
