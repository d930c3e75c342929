#include "ptx/memory/shadow.hpp"

#include <algorithm>

namespace conformance::ptx {

void Shadow::refine(std::size_t number, unsigned bytes, std::uint64_t area_bytes) {
  if (number >= pages_.size()) pages_.resize(number + 1);
  Page& page = pages_[number];
  const auto shift = static_cast<unsigned>(std::countr_zero(bytes));
  std::vector<Cell> finer(
      (std::min<std::uint64_t>(page_bytes, area_bytes - number * page_bytes) + bytes - 1) >> shift);
  for (std::size_t i = 0; i < finer.size() && !page.cells.empty(); ++i)
    finer[i] = page.cells[i >> (page.shift - shift)];
  page = {shift, std::move(finer)};
}

}  // namespace conformance::ptx
