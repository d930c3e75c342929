#include "ptx/detectors/unwritten_on_host.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "device/host/host_pages.hpp"
#include "ptx/memory/global_memory.hpp"

namespace conformance::ptx {
namespace {

constexpr std::size_t pages_at_each_end = 4, most_pages = 16;

bool is_set(std::byte difference) { return difference != std::byte{0}; }

/// Whether the word around `address` is poison, as far as it lies between the ends. `bytes` are from `start`.
bool is_poison(const std::byte* bytes, std::uintptr_t start, std::uintptr_t end, std::uintptr_t address) {
  const std::uintptr_t first = std::max(address / 4 * 4, start);
  const std::uintptr_t last = std::min(address / 4 * 4 + 4, end);
  for (std::uintptr_t at = first; at < last; ++at) {
    if (bytes[at - start] != poison_at(at)) return false;
  }
  // One byte among others may well have that value by chance.
  return last >= first + std::min<std::uintptr_t>(2, end - start);
}

}  // namespace

void UnwrittenOnHost::receive(std::byte* to, const Area& source, std::uint64_t offset, std::uint64_t bytes,
                              const HostStack* origin) {
  if (!source.difference.any_in(offset, bytes)) return;
  const auto address = reinterpret_cast<std::uintptr_t>(to);
  for (std::uint64_t i = 0; i < bytes; ++i)
    to[i] = is_set(source.difference[offset + i]) ? poison_at(address + i) : to[i];
  has_received_ = true;
  watch(address, source, offset, bytes, origin);
}

void UnwrittenOnHost::give_back(Area& target, std::uint64_t offset, std::uint64_t bytes) const {
  if (!has_received_ || target.difference.empty()) return;
  for (std::uint64_t at = (offset + 3) / 4 * 4; at + 4 <= offset + bytes; at += 4) {
    if (std::memcmp(target.data + at, &poison_word, 4) == 0)
      std::fill_n(target.difference.to_change(at), 4, unwritten_difference);
  }
}

void UnwrittenOnHost::survey(Area& area) {
  if (!area.difference.any_in(0, area.bytes)) return;
  area.forget_what_the_host_wrote(0, area.bytes);
  watch(area.address, area, 0, area.bytes, nullptr);
}

void UnwrittenOnHost::watch(std::uintptr_t address, const Area& source, std::uint64_t offset,
                            std::uint64_t bytes, const HostStack* origin) {
  const std::uintptr_t size = host_page_bytes();
  const std::uintptr_t first_page = address / size;
  const std::uintptr_t count = (address + bytes - 1) / size - first_page + 1;
  const std::span all(&source.difference[offset], bytes);
  const auto first_run_end = std::find_if_not(std::ranges::find_if(all, is_set), all.end(), is_set);
  constexpr std::uint64_t one_structure = 32;
  const bool may_be_padding = bytes <= one_structure || has_unwritten({first_run_end, all.end()});
  for (const bool is_backwards : {false, true}) {
    for (std::uintptr_t i = 0, found = 0; i < count && found < pages_at_each_end; ++i) {
      const std::uintptr_t page = (first_page + (is_backwards ? count - 1 - i : i)) * size;
      const std::uintptr_t start = std::max(page, address);
      const std::span own(&source.difference[offset + start - address],
                          std::min(page + size, address + bytes) - start);
      if (!has_unwritten(own)) continue;
      ++found;
      const auto before = static_cast<std::uintptr_t>(std::ranges::find_if(own, is_set) - own.begin());
      const auto after =
          static_cast<std::uintptr_t>(std::find_if(own.rbegin(), own.rend(), is_set) - own.rbegin());
      Page watched{start + before,
                   start + own.size() - after,
                   describe(source, source.address + offset + start - address + before),
                   origin,
                   ++watched_,
                   may_be_padding};
      // Small buffers share their pages. A survey finds again what a copy has brought.
      if (const auto known = pages_.find(page); known != pages_.end()) {
        if (origin == nullptr && known->second.origin != nullptr) watched = known->second;
        watched.start = std::min(watched.start, known->second.start);
        watched.end = std::max(watched.end, known->second.end);
      }
      pages_.insert_or_assign(page, std::move(watched));
    }
  }
  while (pages_.size() > most_pages)
    pages_.erase(std::ranges::min_element(pages_, {}, [](const auto& entry) { return entry.second.age; }));
}

std::vector<std::uintptr_t> UnwrittenOnHost::pages() {
  std::vector<std::uintptr_t> starts;
  std::vector<std::byte> bytes;
  std::erase_if(pages_, [&](const auto& entry) {
    const Page& page = entry.second;
    bytes.resize(page.end - page.start);
    // It may have been freed or overwritten since.
    if (!page_traps::try_to_read(page.start, bytes.data(), bytes.size())) return true;
    for (std::uintptr_t at = page.start / 4 * 4; at < page.end; at += 4) {
      if (!is_poison(bytes.data(), page.start, page.end, at)) continue;
      starts.push_back(entry.first);
      return false;
    }
    return true;
  });
  return starts;
}

bool UnwrittenOnHost::judge(const HostAccess& access) {
  auto entry = pages_.lower_bound(access.address - access.address % host_page_bytes());
  bool is_watched = false;
  for (; entry != pages_.end() && entry->first < access.address + access.bytes; ++entry) {
    is_watched = true;
    const Page& page = entry->second;
    if (access.writes || access.by == HostAccess::c_library) continue;
    const std::size_t needed = access.bytes == 1 || !page.may_be_padding ? 1
                               : access.by == HostAccess::call           ? 4
                                                                         : access.bytes / 4;
    std::size_t words = 0;
    for (std::uintptr_t at = std::max(access.address, page.start);
         at < std::min(access.address + access.bytes, page.end) && words < needed; at += 4)
      words =
          is_poison(reinterpret_cast<const std::byte*>(page.start), page.start, page.end, at) ? words + 1 : 0;
    if (words < needed) continue;
    const HostStack* const stack = HostStack::here();
    findings_.add(Finding::Kind::unwritten, stack, page.origin, [&] {
      const HostStack::Description own = stack->describe();
      return Finding(
          Finding::Kind::unwritten,
          fmt::format(
              "{} reads memory on the host that nothing has written, from {} on{}", own.text, page.place,
              page.origin != nullptr ? ", which was copied there by " + page.origin->describe().text : ""),
          {}, {own.line});
    });
    pages_.erase(entry);
    return false;
  }
  return is_watched;
}

}  // namespace conformance::ptx
