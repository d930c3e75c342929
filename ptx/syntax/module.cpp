#include "ptx/syntax/module.hpp"

#include <fmt/core.h>

#include <algorithm>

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

std::vector<Place> Module::origin_of(const Statement& statement) const {
  std::vector<Place> places{place_of(statement)};
  for (std::uint32_t at = statement.location; at != 0; at = locations[at].caller) {
    const Place place = locations[at].place;
    if (place.line != 0 && !is_library(place.file) && place != places.back()) places.push_back(place);
  }
  return places;
}

bool Module::have_one_origin(const Statement& first, const Statement& second) const {
  return place_of(first).line != 0 && origin_of(first) == origin_of(second);
}

std::string Module::line_of(Place place) const {
  const std::string& path = files.at(place.file);
  return fmt::format("{}:{}", path.substr(path.rfind('/') + 1), place.line);
}

std::string Module::line_of(const Statement& statement) const {
  const Place place = place_of(statement);
  return place.line == 0 || !files.contains(place.file) ? fmt::format("ptx:{}", statement.ptx_line)
                                                        : line_of(place);
}

std::string Module::describe(const Statement& statement) const {
  const Place place = place_of(statement);
  if (place.line != 0 && files.contains(place.file)) {
    // C++ has these only as assembly, in small functions that many places call.
    constexpr std::array<std::string_view, 5> wrapped{"mbarrier", "wgmma", ".bulk", "barrier.cluster",
                                                      "setmaxnreg"};
    constexpr std::size_t most_callers = 3;
    const bool is_wrapped = std::ranges::any_of(
        wrapped, [&](std::string_view part) { return statement.opcode.find(part) != std::string::npos; });
    const std::vector<Place> origin = is_wrapped ? origin_of(statement) : std::vector{place};
    std::string text = line_of(place);
    for (std::size_t i = 1; i < origin.size() && i <= most_callers; ++i)
      text += " from " + line_of(origin[i]);
    return text;
  }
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
