#include "ptx/device/heap.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <utility>

#include "device/host/host_pages.hpp"
#include "ptx/device/status.hpp"

namespace conformance::ptx {

Heap::Heap(GlobalMemory& memory)
    : memory_(memory),
      first_(reinterpret_cast<std::uint64_t>(
          mmap(nullptr, hidden_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
  if (reinterpret_cast<void*>(first_) == MAP_FAILED)
    throw std::runtime_error("this process may not reserve 16 TiB of addresses; see ulimit -v");
}

// The detectors need several times as much again.
std::uint64_t Heap::total_bytes() {
  return static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) * host_page_bytes() / 4;
}

std::uint64_t Heap::reserve(std::uint64_t bytes, bool is_for_pool) {
  constexpr std::uint64_t gap = 1 << 20;
  require(bytes <= total_bytes(), Status::out_of_memory);
  std::uint64_t address = 0;
  for (bool is_taken = true; is_taken;) {
    if (next_ + bytes + 3 * gap >= hidden_bytes) {
      require(reserved_.empty(), Status::out_of_memory);
      next_ = 0;
    }
    address = first_ + gap + std::exchange(next_, next_ + (bytes / gap + 2) * gap);
    const auto after = owners_.lower_bound(address + bytes + gap);
    is_taken = after != owners_.begin() &&
               std::prev(after)->first + std::prev(after)->second.area->bytes + gap > address;
  }
  if (is_for_pool) reserved_[address] = bytes;
  return address;
}

bool Heap::is_reserved(const void* address) const {
  const auto number = reinterpret_cast<std::uint64_t>(address);
  const auto after = reserved_.upper_bound(number);
  return after != reserved_.begin() && number - std::prev(after)->first < std::prev(after)->second;
}

Area& Heap::add(Area area, MemoryType type, Source source, std::shared_ptr<void> bytes) {
  area.finds_races = true;
  area.is_shared_with_host = type != MemoryType::device && source != Source::runtime;
  Area& added = memory_.add(std::move(area));
  if (added.is_shared_with_host) shared_with_host_.insert(&added);
  owners_[added.address] = {type, source, &added, std::move(bytes)};
  return added;
}

Area& Heap::allocate(std::uint64_t bytes, MemoryType type, Source source, std::string name,
                     std::uint64_t address) {
  require(bytes <= free_bytes(), Status::out_of_memory);
  std::shared_ptr<void> owned;
  if (type == MemoryType::device) {
    address = address != 0 ? address : reserve(bytes, false);
    owned = {std::calloc(bytes + 1, 1), std::free};
  } else {
    const Region region = map_host_pages(whole_pages_above(bytes), Memory::host, Populate::on_first_use);
    address = reinterpret_cast<std::uint64_t>(region.base);
    owned = {region.base, [region](void*) { unmap_host_pages(region); }};
  }
  require(owned != nullptr, Status::out_of_memory);
  used_ += bytes;
  auto* const data = static_cast<std::byte*>(owned.get());
  return add({.name = std::move(name), .address = address, .bytes = bytes, .data = data}, type, source,
             std::move(owned));
}

Area& Heap::adopt(void* start, std::uint64_t bytes, MemoryType type, Source source, std::string name) {
  return add({.name = std::move(name),
              .address = reinterpret_cast<std::uint64_t>(start),
              .bytes = bytes,
              .data = static_cast<std::byte*>(start)},
             type, source, nullptr);
}

void Heap::free(const void* address) {
  const auto number = reinterpret_cast<std::uint64_t>(address);
  require(starts_at(address));
  const Owner& owner = owners_.at(number);
  used_ -= owner.bytes ? owner.area->bytes : 0;
  shared_with_host_.erase(owner.area);
  // The host may use any other address again.
  is_hidden(address) ? memory_.retire(number) : memory_.remove(number);
  owners_.erase(number);
}

std::vector<const void*> Heap::of_the_program() const {
  std::vector<const void*> starts;
  for (const auto& [address, owner] : owners_) {
    if (owner.source != Source::runtime) starts.push_back(reinterpret_cast<const void*>(address));
  }
  return starts;
}

std::uint64_t Heap::end_of_whole_pages(std::uint64_t page) const {
  const Area* const area = memory_.allocation_at(page);
  if (area == nullptr) return 0;
  const std::uint64_t end =
      area->address + (owners_.at(area->address).bytes ? whole_pages_above(area->bytes) : area->bytes);
  return end - end % host_page_bytes();
}

bool Heap::is_near_registered(std::uint64_t address) const {
  const std::uint64_t page = address - address % host_page_bytes();
  const auto after = owners_.lower_bound(page + host_page_bytes());
  if (after == owners_.begin()) return false;
  const Owner& owner = std::prev(after)->second;
  return owner.source == Source::registration && owner.area->address + owner.area->bytes > page;
}

MemoryType Heap::type_at(const void* address) const {
  const Area* const area = memory_.allocation_at(reinterpret_cast<std::uint64_t>(address));
  return area == nullptr ? MemoryType::unregistered : owners_.at(area->address).type;
}

}  // namespace conformance::ptx
