#include "reports/source_lines.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

namespace conformance {

std::string FileLines::unreached_ranges() const {
  std::string text;
  for (auto first = unreached.begin(); first != unreached.end();) {
    const auto next_reached = std::ranges::upper_bound(reached, *first);
    const auto end = next_reached == reached.end() ? unreached.end()
                                                   : std::upper_bound(first, unreached.end(), *next_reached);
    const auto last = std::max(first, end - 1);
    text += fmt::format("{}{}{}", text.empty() ? "" : ", ", *first,
                        last == first ? "" : fmt::format("-{}", *last));
    first = last + 1;
  }
  return text;
}

void add_lines(std::vector<FileLines>& lines, const std::vector<FileLines>& more) {
  for (const FileLines& added : more) {
    auto own = std::ranges::lower_bound(lines, added.file, {}, &FileLines::file);
    if (own == lines.end() || own->file != added.file) own = lines.insert(own, {added.file});
    std::set reached(own->reached.begin(), own->reached.end());
    std::set known(own->unreached.begin(), own->unreached.end());
    reached.insert(added.reached.begin(), added.reached.end());
    known.insert(added.unreached.begin(), added.unreached.end());
    *own = {added.file, {reached.begin(), reached.end()}};
    std::ranges::set_difference(known, reached, std::back_inserter(own->unreached));
  }
}

}  // namespace conformance
