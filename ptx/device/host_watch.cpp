#include "ptx/device/host_watch.hpp"

#include <fmt/core.h>

#include <boost/icl/interval_map.hpp>
#include <utility>

#include "device/host/host_pages.hpp"
#include "ptx/device/emulation.hpp"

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
  const std::vector<StreamRaces::Busy> all_busy = races_.busy_for(clock);
  for (const StreamRaces::Busy& busy : all_busy)
    add(busy.start, busy.end, busy.is_written ? no_reads : no_writes);
  for (const std::uintptr_t page : unwritten.pages()) add(page, page + size, no_reads);

  std::vector<ClosedPages> pages;
  for (const auto& [stretch, closure] : wanted) {
    for (std::uintptr_t start = stretch.lower(); start < stretch.upper(); start = pages.back().end) {
      const std::uintptr_t end = std::min(heap_.end_of_whole_pages(start), stretch.upper());
      pages.push_back({start, end > start ? end : start + size, closure == no_writes, end <= start});
      const auto busy = end > start ? all_busy.end() : std::ranges::find_if(all_busy, [&](const auto& own) {
        return own.start < start + size && start < own.end;
      });
      if (busy != all_busy.end())
        std::tie(pages.back().busy_start, pages.back().busy_end) = std::tie(busy->start, busy->end);
    }
  }
  page_traps::close(pages);
}

bool HostWatch::judge(const HostAccess& access) {
  const Area* const area = memory_.allocation_at(access.address);
  // Beside registered memory, the page has other things.
  const bool is_busy =
      races_.judge(area, access, *clock_) || (area == nullptr && heap_.is_near_registered(access.address));
  const bool has_unwritten = unwritten.judge(access);
  // Each takes some microseconds.
  constexpr std::uint64_t most_for_unwritten = 200'000, most = 10 * most_for_unwritten;
  if (++accesses_ > most && is_busy)
    emulation::note_left_out(fmt::format(
        "the host has made {} accesses in pages in which work was under way, and no more are watched", most));
  return is_busy ? accesses_ <= most : has_unwritten && accesses_ <= most_for_unwritten;
}

}  // namespace conformance::ptx
