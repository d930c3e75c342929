#include "ptx/device/host_watch.hpp"

#include <boost/icl/interval_map.hpp>
#include <utility>

#include "device/host/host_pages.hpp"

namespace conformance::ptx {

void HostWatch::close_pages(const VectorClock& clock) {
  clock_ = &clock;
  for (Area* const area : heap_.shared_with_host()) {
    if (std::exchange(area->was_written, false)) unwritten.survey(*area);
  }
  enum : int { no_writes = 1, no_reads = 2 };
  boost::icl::interval_map<std::uintptr_t, int, boost::icl::partial_absorber, std::less,
                           boost::icl::inplace_max>
      wanted;
  const std::uintptr_t size = host_page_bytes();
  const auto add = [&](std::uintptr_t start, std::uintptr_t end, int closure) {
    wanted += std::pair{
        decltype(wanted)::interval_type::right_open(start / size * size, (end + size - 1) / size * size),
        closure};
  };
  for (const StreamRaces::Busy& busy : races_.busy_for(clock))
    add(busy.start, busy.end, busy.is_written ? no_reads : no_writes);
  for (const std::uintptr_t page : unwritten.pages()) add(page, page + size, no_reads);

  std::vector<ClosedPages> pages;
  for (const auto& [stretch, closure] : wanted) {
    for (std::uintptr_t start = stretch.lower(); start < stretch.upper(); start = pages.back().end) {
      const std::uintptr_t end = std::min(heap_.end_of_whole_pages(start), stretch.upper());
      pages.push_back({start, end > start ? end : start + size, closure == no_writes, end <= start});
    }
  }
  page_traps::close(pages);
}

bool HostWatch::judge(const HostAccess& access) {
  const Area* const area = memory_.allocation_at(access.address);
  // Beside registered memory, the page has other things.
  const bool is_busy =
      races_.judge(area, access, *clock_) || (area == nullptr && heap_.is_near_registered(access.address));
  return unwritten.judge(access) || is_busy;
}

}  // namespace conformance::ptx
