// What cudaMalloc and its like hand out. Device addresses have nothing behind them for the host, and none is
// used again until all have been.
#pragma once

#include <map>
#include <memory>
#include <set>

#include "ptx/memory/global_memory.hpp"

namespace conformance::ptx {

/// The values of cudaMemoryType.
enum class MemoryType : std::uint8_t { unregistered, pinned, device, managed };
/// Which decides how it may be freed.
enum class Source : std::uint8_t { runtime, allocation, registration };

class Heap {
 public:
  explicit Heap(GlobalMemory& memory);

  /// Zeroed. Device memory may be put at an address from `reserve`. Throws ApiError.
  Area& allocate(std::uint64_t bytes, MemoryType type, Source source, std::string name,
                 std::uint64_t address = 0);
  /// What a pool reserves, a stream or a graph allocates later.
  std::uint64_t reserve(std::uint64_t bytes, bool is_for_pool);
  bool is_reserved(const void* address) const;
  /// Memory that something else owns, at its own address.
  Area& adopt(void* start, std::uint64_t bytes, MemoryType type, Source source, std::string name);
  bool starts_at(const void* address) const {
    return owners_.contains(reinterpret_cast<std::uint64_t>(address));
  }
  void free(const void* address);

  MemoryType type_at(const void* address) const;
  // For the start of an allocation.
  Area& at(std::uint64_t address) const { return *owners_.at(address).area; }
  Source source_of(const void* address) const {
    return owners_.at(reinterpret_cast<std::uint64_t>(address)).source;
  }
  /// All but the runtime's own.
  std::vector<const void*> of_the_program() const;
  /// Whether it lies among the device's addresses, allocated or not.
  bool is_hidden(const void* address) const {
    return reinterpret_cast<std::uint64_t>(address) - first_ < hidden_bytes;
  }
  static std::uint64_t total_bytes();
  std::uint64_t free_bytes() const { return total_bytes() - used_; }

  /// The pinned and managed allocations.
  const std::set<Area*>& shared_with_host() const { return shared_with_host_; }
  /// From this page on, of those that hold nothing but one allocation. Zero if there are none.
  std::uint64_t end_of_whole_pages(std::uint64_t page) const;
  /// Whether its page has memory that was given to cudaHostRegister.
  bool is_near_registered(std::uint64_t address) const;

 private:
  static constexpr std::uint64_t hidden_bytes = std::uint64_t{1} << 44;
  struct Owner {
    MemoryType type;
    Source source;
    Area* area;
    std::shared_ptr<void> bytes;
  };

  Area& add(Area area, MemoryType type, Source source, std::shared_ptr<void> bytes);

  GlobalMemory& memory_;
  std::uint64_t first_;
  std::uint64_t next_ = 0;
  std::uint64_t used_ = 0;
  std::map<std::uint64_t, Owner> owners_;
  std::set<Area*> shared_with_host_;
  /// The bytes of each.
  std::map<std::uint64_t, std::uint64_t> reserved_;
};

}  // namespace conformance::ptx
