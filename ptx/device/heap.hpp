// What cudaMalloc and its like hand out. Device addresses have nothing behind them for the host, and none is
// used twice.
#pragma once

#include <map>
#include <memory>

#include "ptx/memory/global_memory.hpp"

namespace conformance::ptx {

/// The values of cudaMemoryType.
enum class MemoryType : std::uint8_t { unregistered, pinned, device, managed };

class Heap {
 public:
  explicit Heap(GlobalMemory& memory);

  /// Zeroed. Throws ApiError.
  Area& allocate(std::uint64_t bytes, MemoryType type, std::string name);
  /// Memory that something else owns, at its own address.
  Area& adopt(void* start, std::uint64_t bytes, MemoryType type, std::string name);
  bool starts_at(const void* address) const {
    return owners_.contains(reinterpret_cast<std::uint64_t>(address));
  }
  void free(const void* address);

  MemoryType type_at(const void* address) const;
  /// Whether it lies among the device's addresses, allocated or not.
  bool is_hidden(const void* address) const {
    return reinterpret_cast<std::uint64_t>(address) - first_ < hidden_bytes;
  }
  static std::uint64_t total_bytes();
  std::uint64_t free_bytes() const { return total_bytes() - used_; }

 private:
  static constexpr std::uint64_t hidden_bytes = std::uint64_t{1} << 42;
  struct Owner {
    MemoryType type;
    std::shared_ptr<void> bytes;
  };

  GlobalMemory& memory_;
  std::uint64_t first_;
  std::uint64_t next_ = 0;
  std::uint64_t used_ = 0;
  std::map<std::uint64_t, Owner> owners_;
};

}  // namespace conformance::ptx
