#include "ptx/device/recording.hpp"

#include <algorithm>
#include <cstring>

namespace conformance::ptx {
namespace {

bool is_as_before(Area& area, const Recording::Part& part) {
  if (area.address != part.address || area.bytes != part.bytes || area.is_scratch != part.is_scratch ||
      area.observer != nullptr || area.difference.empty() == part.has_differences)
    return false;
  std::size_t at = 0;
  for (const auto& [offset, bytes] : part.stretches) {
    if (std::memcmp(area.data + offset, &part.before.values[at], bytes) != 0) return false;
    area.forget_what_the_host_wrote(offset, bytes);
    if (part.has_differences &&
        std::memcmp(&area.difference[offset], &part.before.differences[at], bytes) != 0)
      return false;
    at += bytes;
  }
  return true;
}

bool is_ordered(const Area& area, const Recording::Part& part, const StreamRaces& races) {
  return std::ranges::all_of(part.trails,
                             [&](const StreamRaces::Trail& own) { return races.is_ordered(area, own); });
}

void write_again(Area& area, const Recording::Part& part) {
  area.was_written |= area.is_shared_with_host;
  std::size_t at = 0;
  for (const auto& [offset, bytes] : part.stretches) {
    // Memory that is only read may be the host's, and closed to writes.
    if (std::memcmp(area.data + offset, &part.after.values[at], bytes) != 0)
      std::memcpy(area.data + offset, &part.after.values[at], bytes);
    if (part.has_differences)
      std::memcpy(area.difference.to_change(offset), &part.after.differences[at], bytes);
    at += bytes;
  }
}

}  // namespace

bool Recording::replay(GlobalMemory& memory, StreamRaces* races, Findings& all_findings) const {
  std::vector<Area*> areas;
  for (const Part& part : parts) {
    Area* const area = areas.emplace_back(memory.find(part.address, part.bytes));
    if (area == nullptr || !is_as_before(*area, part)) return false;
  }
  for (std::size_t i = 0; races != nullptr && i < parts.size(); ++i) {
    if (!is_ordered(*areas[i], parts[i], *races)) return false;
  }
  if (races != nullptr) races->repeat_launch(*kernel, releases_successor);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (parts[i].is_written()) write_again(*areas[i], parts[i]);
    if (races == nullptr) continue;
    for (const StreamRaces::Trail& trail : parts[i].trails) races->repeat(*areas[i], trail);
  }
  for (const Findings::Tally& tally : findings) all_findings.add(tally);
  return true;
}

std::uint64_t Recording::size_in_bytes() const {
  std::uint64_t total = sizeof(*this);
  for (const Part& part : parts) {
    std::uint64_t stretches = part.stretches.capacity();
    for (const StreamRaces::Trail& trail : part.trails) stretches += trail.stretches.capacity();
    total += sizeof(part) + stretches * sizeof(part.stretches[0]);
    for (const Contents* own : {&part.before, &part.after})
      total += own->values.capacity() + own->differences.capacity();
  }
  return total;
}

}  // namespace conformance::ptx
