#include "device/emulator/shared_arena.hpp"

#include <algorithm>
#include <cstring>

#include "device/host/host_pages.hpp"

namespace conformance::emulator {
namespace {
constexpr std::uint8_t canary = 0xC5;
}

void SharedArena::begin_launch(std::size_t dynamic_bytes, const LaunchConditions& conditions) {
  for (const Array& array : arrays_) spare_regions_.push_back(array.region);
  arrays_.clear();
  dynamic_bytes_ = dynamic_bytes;
  static_bytes_ = 0;
  conditions_ = conditions;
}

void SharedArena::begin_block() {
  for (const Array& array : arrays_) std::memset(array.data, conditions_.shared_poison, array.bytes);
}

void* SharedArena::array(const void* key, const char* name, std::size_t bytes, std::size_t alignment) {
  for (const Array& array : arrays_) {
    if (array.key == key) return array.data;
  }
  if (key == nullptr) {
    bytes = dynamic_bytes_;
  } else {
    static_bytes_ += bytes;
  }
  if (static_bytes_ > static_shared_limit || static_bytes_ + dynamic_bytes_ > total_shared_limit) {
    return nullptr;
  }

  const std::size_t mapped = whole_pages_above(bytes);
  const auto spare = std::ranges::find(spare_regions_, mapped, &Region::bytes);
  const Region region = spare != spare_regions_.end() ? *spare : map_host_pages(mapped, Memory::host);
  if (spare != spare_regions_.end()) spare_regions_.erase(spare);

  const std::size_t offset = conditions_.shared_against_start ? 0 : (mapped - bytes) / alignment * alignment;
  std::memset(region.base, canary, mapped);
  std::memset(region.base + offset, conditions_.shared_poison, bytes);
  return arrays_.emplace_back(Array{key, name, region.base + offset, bytes, region}).data;
}

std::optional<std::string> SharedArena::describe_overrun(const std::byte* address) const {
  for (const Array& array : arrays_) {
    const Region& region = array.region;
    if (address < region.base - Region::guard_bytes ||
        address >= region.base + region.bytes + Region::guard_bytes) {
      continue;
    }
    return "shared-memory overrun: byte " + std::to_string(address - array.data) + " of " + array.name +
           ", which has " + std::to_string(array.bytes);
  }
  return std::nullopt;
}

std::optional<std::string> SharedArena::find_overrun() const {
  for (const Array& array : arrays_) {
    std::byte* const end = array.data + array.bytes;
    const auto before = static_cast<std::size_t>(array.data - array.region.base);
    for (const Span& slack : {Span{array.region.base, before, nullptr, canary},
                              Span{end, array.region.bytes - before - array.bytes, nullptr, canary}}) {
      if (const auto offset = compare_on_host(slack)) return describe_overrun(slack.address + *offset);
    }
  }
  return std::nullopt;
}

}  // namespace conformance::emulator
