#include "ptx/syntax/module.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <boost/algorithm/string/erase.hpp>
#include <boost/core/demangle.hpp>

namespace conformance::ptx {

bool Module::is_library(std::uint32_t file) const {
  static constexpr std::array marks{"-linux/include/", "/bin/../include/",  "/usr/include/",
                                    "/cuda/include/",  "/triton/language/", "include/conformance/"};
  const auto found = files.find(file);
  return found == files.end() || std::ranges::any_of(marks, [&](const char* mark) {
           return found->second.find(mark) != std::string::npos;
         });
}

Place Module::place_of(const Statement& statement) const {
  const Location* location = &locations[statement.location];
  while (location->caller != 0 && (location->place.line == 0 || is_library(location->place.file)))
    location = &locations[location->caller];
  return location->place;
}

std::string Module::describe(const Statement& statement) const {
  const Place place = place_of(statement);
  if (place.line == 0 || !files.contains(place.file))
    return fmt::format("line {} of the PTX{}", statement.ptx_line,
                       files.empty() ? " (build with -lineinfo for the source's)" : "");
  const std::string& path = files.at(place.file);
  return fmt::format("{}:{}", path.substr(path.rfind('/') + 1), place.line);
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
