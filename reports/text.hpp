// Keeps users' text as text, in a terminal and in a shell.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace conformance {

/// With control characters spelt out.
std::string printable(std::string_view text);
/// The same, but for line breaks.
std::string printable_lines(std::string_view text);
/// Printable, valid UTF-8, and safe in an element or an attribute.
std::string xml_text(std::string_view text);
/// An inline code span, in which nothing is markup, in a table too.
std::string markdown_code(std::string_view text);
/// One line that a shell splits back into exactly these words.
std::string shell_command(const std::vector<std::string>& words);
/// In ISO 8601.
std::string utc_now();

}  // namespace conformance
