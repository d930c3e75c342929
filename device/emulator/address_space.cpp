#include "device/emulator/address_space.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <utility>

#include "device/host/host_pages.hpp"

namespace conformance::emulator {
namespace {

std::uintptr_t number_of(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }

void protect(std::span<const Region> regions, int access) {
  for (const Region& region : regions) mprotect(region.base, region.bytes, access);
}

}  // namespace

AddressSpace::AddressSpace() : nowhere_(number_of(map_host_pages(0, Memory::host).base)) {}

AddressSpace& AddressSpace::instance() {
  static AddressSpace space;
  return space;
}

void AddressSpace::add(const Region& region) {
  if (region.memory == Memory::host) return;
  reachable_[number_of(region.base) - Region::guard_bytes] =
      number_of(region.base) + region.bytes + Region::guard_bytes;
}

void AddressSpace::remove(const Region& region) {
  reachable_.erase(number_of(region.base) - Region::guard_bytes);
}

const void* AddressSpace::as_kernel_argument(const void* pointer) const {
  const std::uintptr_t address = number_of(pointer);
  const auto after = reachable_.upper_bound(address);
  if (after != reachable_.begin() && address < std::prev(after)->second) return pointer;
  // Null, markers such as -1, and whatever else is not mapped stay as they are.
  unsigned char resident = 0;
  if (address == 0 ||
      mincore(reinterpret_cast<void*>(address - address % host_page_bytes()), 1, &resident) != 0)
    return pointer;
  return reinterpret_cast<const void*>(nowhere_ + address % host_page_bytes());
}

bool AddressSpace::stands_for_host_memory(const void* address) const {
  return number_of(address) - (nowhere_ - Region::guard_bytes) < 2 * Region::guard_bytes;
}

std::span<const Region> AddressSpace::close_to_host(std::span<const Region> regions) {
  protect(closed_, PROT_READ | PROT_WRITE);
  protect(regions, PROT_NONE);
  return std::exchange(closed_, regions);
}

bool AddressSpace::is_closed(const void* address) const {
  return std::ranges::any_of(closed_, [&](const Region& region) {
    return number_of(address) - number_of(region.base) < region.bytes;
  });
}

}  // namespace conformance::emulator
