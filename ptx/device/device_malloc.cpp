#include "ptx/device/device_malloc.hpp"

#include <fmt/core.h>

#include <utility>

namespace conformance::ptx {
namespace {

constexpr std::uint64_t least_alignment = 16;

std::uint64_t rounded(std::uint64_t bytes, std::uint64_t alignment = least_alignment) {
  return (bytes + alignment - 1) / alignment * alignment;
}

}  // namespace

DeviceMalloc& DeviceMalloc::instance() {
  static auto* const heap = new DeviceMalloc;
  return *heap;
}

// A kernel may allocate millions of times, so the gaps are smaller than the runtime's.
std::uint64_t DeviceMalloc::next_address(std::uint64_t bytes, std::uint64_t alignment) {
  constexpr std::uint64_t gap = 32 << 10, least_reserved = 64 << 20;
  const std::uint64_t needed = ((bytes + alignment) / gap + 2) * gap;
  if (end_ - next_ < needed) {
    const std::uint64_t reserved = std::max(needed, least_reserved);
    next_ = device_.heap.reserve(reserved, false);
    end_ = next_ + reserved;
  }
  // No better aligned than CUDA promises.
  return rounded(std::exchange(next_, next_ + needed) + 1, alignment);
}

std::uint64_t DeviceMalloc::allocate(std::uint64_t bytes, std::uint64_t alignment,
                                     const std::string& origin) {
  was_used_ = true;
  if (std::max(bytes, alignment) > limit_ || rounded(bytes) > limit_ - used_) return 0;
  Area& area = device_.heap.allocate(bytes, MemoryType::device, Source::runtime,
                                     fmt::format("{} bytes from malloc at {}", bytes, origin),
                                     next_address(bytes, std::max(alignment, least_alignment)));
  // The host cannot fetch it, so it holds no result.
  area.is_scratch = true;
  fill_with_poison(area.data, area.bytes, area.address);
  area.mark_unwritten();
  used_ += rounded(bytes);
  live_[area.address] = &area;
  return area.address;
}

Area* DeviceMalloc::starting_at(std::uint64_t address) {
  const auto found = live_.find(address);
  return found == live_.end() ? nullptr : found->second;
}

void DeviceMalloc::free(Area& area) {
  used_ -= rounded(area.bytes);
  live_.erase(area.address);
  freed_.push_back(area.address);
  area.is_freed = true;
  area.difference = {};
  area.shadow = {};
  area.history = {};
}

void DeviceMalloc::end_launch() {
  for (const std::uint64_t address : std::exchange(freed_, {}))
    device_.heap.free(reinterpret_cast<void*>(address));
}

void DeviceMalloc::reset() {
  while (!live_.empty()) free(*live_.begin()->second);
  end_launch();
  limit_ = default_limit;
  was_used_ = false;
}

bool DeviceMalloc::holds(const void* address) const {
  const auto number = reinterpret_cast<std::uint64_t>(address);
  const auto after = live_.upper_bound(number);
  return after != live_.begin() && std::prev(after)->second->holds(number, 1);
}

void DeviceMalloc::set_limit(std::uint64_t bytes) {
  require(!was_used_ || bytes == limit_, "the heap's size cannot change once a kernel has used malloc");
  limit_ = bytes;
}

}  // namespace conformance::ptx
