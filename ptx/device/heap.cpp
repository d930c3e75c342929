#include "ptx/device/heap.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "device/host/host_pages.hpp"
#include "ptx/device/status.hpp"

namespace conformance::ptx {

Heap::Heap(GlobalMemory& memory)
    : memory_(memory),
      first_(reinterpret_cast<std::uint64_t>(
          mmap(nullptr, hidden_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
  if (reinterpret_cast<void*>(first_) == MAP_FAILED)
    throw std::runtime_error("this process may not reserve 4 TiB of addresses; see ulimit -v");
}

// The detectors need several times as much again.
std::uint64_t Heap::total_bytes() {
  return static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) * host_page_bytes() / 4;
}

Area& Heap::allocate(std::uint64_t bytes, MemoryType type, std::string name) {
  constexpr std::uint64_t gap = 1 << 20;
  require(bytes <= free_bytes() && next_ + bytes + 3 * gap < hidden_bytes, Status::out_of_memory);
  std::shared_ptr<void> owned;
  if (type == MemoryType::device) {
    owned = {std::calloc(bytes + 1, 1), std::free};
  } else {
    const Region region = map_host_pages(whole_pages_above(bytes), Memory::host, Populate::on_first_use);
    owned = {region.base, [region](void*) { unmap_host_pages(region); }};
  }
  require(owned != nullptr, Status::out_of_memory);
  auto* const data = static_cast<std::byte*>(owned.get());
  const std::uint64_t address =
      type == MemoryType::device ? first_ + next_ + gap : reinterpret_cast<std::uint64_t>(data);
  if (type == MemoryType::device) next_ += (bytes / gap + 2) * gap;
  used_ += bytes;
  owners_[address] = {type, std::move(owned)};
  return memory_.add(
      {.name = std::move(name), .address = address, .bytes = bytes, .data = data, .finds_races = true});
}

Area& Heap::adopt(void* start, std::uint64_t bytes, MemoryType type, std::string name) {
  const auto address = reinterpret_cast<std::uint64_t>(start);
  owners_[address] = {type, nullptr};
  return memory_.add({.name = std::move(name),
                      .address = address,
                      .bytes = bytes,
                      .data = static_cast<std::byte*>(start),
                      .finds_races = true});
}

void Heap::free(const void* address) {
  const auto number = reinterpret_cast<std::uint64_t>(address);
  require(starts_at(address));
  if (const Area* area = memory_.allocation_at(number); area != nullptr && owners_.at(number).bytes)
    used_ -= area->bytes;
  // The host may use any other address again.
  is_hidden(address) ? memory_.retire(number) : memory_.remove(number);
  owners_.erase(number);
}

MemoryType Heap::type_at(const void* address) const {
  const Area* const area = memory_.allocation_at(reinterpret_cast<std::uint64_t>(address));
  return area == nullptr ? MemoryType::unregistered : owners_.at(area->address).type;
}

}  // namespace conformance::ptx
