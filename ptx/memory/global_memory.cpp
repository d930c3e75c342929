#include "ptx/memory/global_memory.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace conformance::ptx {
namespace {

template <class Areas>
auto holding(Areas& areas, std::uint64_t address, std::uint64_t bytes) -> decltype(&areas.begin()->second) {
  const auto after = areas.upper_bound(address);
  return after != areas.begin() && std::prev(after)->second.holds(address, bytes) ? &std::prev(after)->second
                                                                                  : nullptr;
}

std::uint64_t distance(const Area& area, std::uint64_t address) {
  return address < area.address ? area.address - address
                                : address - std::min(address, area.address + area.bytes);
}

}  // namespace

Area& GlobalMemory::add(Area area) {
  const std::uint64_t address = area.address;
  return allocations_.insert_or_assign(address, std::move(area)).first->second;
}

void GlobalMemory::remove(std::uint64_t address) { allocations_.erase(address); }

void GlobalMemory::retire(std::uint64_t address) {
  constexpr std::size_t most_remembered = 4096;
  const Area& area = allocations_.at(address);
  retired_[address] = {area.name + ", which has been freed", address, area.bytes};
  if (retired_.size() > most_remembered) retired_.erase(retired_.begin());
  remove(address);
}

void GlobalMemory::add_tensor(Area tensor) {
  if (holding(tensors_, tensor.address, tensor.bytes) != nullptr) return;
  std::erase_if(tensors_, [&](const auto& entry) {
    const Area& other = entry.second;
    const std::uint64_t end = tensor.address + tensor.bytes;
    if (other.address >= end || tensor.address >= other.address + other.bytes) return false;
    if (other.address < tensor.address) tensor.data = other.data;
    tensor.address = std::min(tensor.address, other.address);
    tensor.bytes = std::max(end, other.address + other.bytes) - tensor.address;
    tensor.difference = {};
    return true;
  });
  const std::uint64_t address = tensor.address;
  tensors_.insert_or_assign(address, std::move(tensor));
}

Area* GlobalMemory::find(std::uint64_t address, std::uint64_t bytes) {
  if (Area* tensor = holding(tensors_, address, bytes)) return tensor;
  Area* const allocation = holding(allocations_, address, bytes);
  if (allocation == nullptr) return nullptr;
  const auto inside = tensors_.lower_bound(allocation->address);
  return inside != tensors_.end() && allocation->holds(inside->first, 1) ? nullptr : allocation;
}

Area* GlobalMemory::allocation_at(std::uint64_t address) { return holding(allocations_, address, 1); }

std::string GlobalMemory::describe(std::uint64_t address) const {
  constexpr std::uint64_t near = 1 << 20;
  const Area* nearest = nullptr;
  for (const Areas* areas : {&tensors_, &allocations_, &retired_}) {
    for (const auto& [start, area] : *areas) {
      if (distance(area, address) < (nearest != nullptr ? distance(*nearest, address) : near))
        nearest = &area;
    }
    if (nearest != nullptr && areas == &tensors_) break;
  }
  return nearest != nullptr ? ptx::describe(*nearest, address) : "";
}

void GlobalMemory::forget_accesses() {
  for (Areas* areas : {&allocations_, &tensors_}) {
    for (auto& [start, area] : *areas) area.shadow.clear();
  }
}

std::string describe(const Area& area, std::uint64_t address) {
  if (address < area.address)
    return fmt::format("{} bytes before the start of {}", area.address - address, area.name);
  const std::uint64_t offset = address - area.address;
  if (offset < area.bytes) return fmt::format("byte {} of {}", offset, area.name);
  return fmt::format("{} bytes past the end of {}", offset - area.bytes, area.name);
}

}  // namespace conformance::ptx
