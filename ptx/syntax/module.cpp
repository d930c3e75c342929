#include "ptx/syntax/module.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <boost/algorithm/string/erase.hpp>
#include <boost/core/demangle.hpp>

namespace conformance::ptx {

bool is_library_file(std::string_view path) {
  static constexpr std::array marks{"-linux/include/", "/bin/../include/",  "/usr/include/",
                                    "/cuda/include/",  "/triton/language/", "include/conformance/"};
  return std::ranges::any_of(marks, [&](const char* mark) { return path.find(mark) != std::string::npos; });
}

bool Module::is_library(std::uint32_t file) const {
  const auto found = files.find(file);
  return found == files.end() || is_library_file(found->second);
}

Place Module::place_of(const Statement& statement) const {
  const Location* location = &locations[statement.location];
  while (location->caller != 0 && (location->place.line == 0 || is_library(location->place.file)))
    location = &locations[location->caller];
  return location->place;
}

bool Module::have_one_origin(const Statement& first, const Statement& second) const {
  const auto origin = [&](const Statement& statement) {
    std::vector<Place> places{place_of(statement)};
    for (std::uint32_t at = statement.location; at != 0; at = locations[at].caller) {
      const Place place = locations[at].place;
      if (place.line != 0 && !is_library(place.file) && place != places.back()) places.push_back(place);
    }
    return places;
  };
  return place_of(first).line != 0 && origin(first) == origin(second);
}

std::string Module::line_of(const Statement& statement) const {
  const Place place = place_of(statement);
  if (place.line == 0 || !files.contains(place.file)) return fmt::format("ptx:{}", statement.ptx_line);
  const std::string& path = files.at(place.file);
  return fmt::format("{}:{}", path.substr(path.rfind('/') + 1), place.line);
}

std::string Module::describe(const Statement& statement) const {
  const Place place = place_of(statement);
  if (place.line != 0 && files.contains(place.file)) return line_of(statement);
  return fmt::format("line {} of the PTX{}", statement.ptx_line,
                     files.empty() ? " (build with -lineinfo for the source's)" : "");
}

std::string readable_name(const std::string& symbol) {
  if (!symbol.starts_with("_Z")) return symbol;
  std::string name = boost::core::demangle(symbol.c_str());
  boost::erase_all(name, "(anonymous namespace)::");
  // A variable inside a function has that function's whole signature before it.
  if (symbol.starts_with("_ZZ") && !name.ends_with(')')) return name.substr(name.rfind(':') + 1);
  int depth = 0;
  for (std::size_t i = name.size(); name.ends_with(')') && i-- > 0;) {
    depth += (name[i] == ')' ? 1 : 0) - (name[i] == '(' ? 1 : 0);
    if (depth > 0) continue;
    name.resize(i);
    break;
  }
  return name.substr(name.starts_with("void ") ? 5 : 0);
}

}  // namespace conformance::ptx
