#include "ptx/device/line_news.hpp"

#include <algorithm>
#include <utility>

#include "ptx/execute/linker.hpp"

namespace conformance::ptx {

void LineNews::add(const Kernel& kernel, LinesReached& news) {
  const std::ptrdiff_t entered = std::ranges::count(kernel.entered, 1);
  if (std::exchange(entered_[&kernel], entered) == entered) return;
  for (const auto& [place, is_reached] : lines_of(kernel)) {
    const auto [known, is_new] =
        given_.try_emplace({kernel.module->files.at(place.file), place.line}, is_reached);
    if (is_new || (is_reached && !known->second)) news[known->first] = known->second = is_reached;
  }
}

}  // namespace conformance::ptx
