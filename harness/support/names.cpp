#include "harness/support/names.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

namespace conformance {
namespace {

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t best =
          std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter == b[j - 1] ? 0 : 1)});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

}  // namespace

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& c : result) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return result;
}

bool is_python_file(std::string_view path) { return lower_case(path).ends_with(".py"); }

std::string abbreviated(std::string_view text) {
  std::size_t length = 120;
  if (text.size() <= length) return std::string(text);
  while (length > 0 && (static_cast<unsigned char>(text[length]) & 0xC0) == 0x80) --length;
  return std::string(text.substr(0, length)) + "...";
}

std::string unknown_name(std::string_view kind, std::string_view name,
                         const std::vector<std::string>& valid) {
  const std::string message = fmt::format("unknown {}: \"{}\"", kind, abbreviated(name));
  if (valid.empty()) return message + "; there are none";
  const std::string typed = lower_case(abbreviated(name));
  std::vector<std::size_t> distances;
  std::string all;
  for (const std::string& candidate : valid) {
    distances.push_back(edit_distance(typed, lower_case(abbreviated(candidate))));
    if (valid.size() <= 20) all += (all.empty() ? "" : ", ") + abbreviated(candidate);
  }
  const std::string& nearest =
      valid[static_cast<std::size_t>(std::ranges::min_element(distances) - distances.begin())];
  return fmt::format("{}; did you mean \"{}\"?{}", message, abbreviated(nearest),
                     valid.size() > 1 && !all.empty() ? " (valid: " + all + ")" : "");
}

std::optional<DType> dtype_named(std::string_view name) {
  std::string word = lower_case(name);
  for (const std::string_view prefix : {"torch.", "np.", "numpy."}) {
    if (word.starts_with(prefix)) word.erase(0, prefix.size());
  }
  for (const DTypeInfo& info : all_dtypes) {
    const bool is_alias = !word.empty() && std::ranges::count(info.aliases, word) > 0;
    if (info.name == word || lower_case(info.in_safetensors) == word || is_alias) return info.dtype;
  }
  return std::nullopt;
}

std::vector<std::string> dtype_names() {
  std::vector<std::string> names;
  names.reserve(all_dtypes.size());
  for (const DTypeInfo& info : all_dtypes) names.emplace_back(info.name);
  return names;
}

}  // namespace conformance
