// A block's shared memory: each array between guard pages and canaries, poisoned for every block.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "device/runtime/runtime.hpp"

namespace conformance::emulator {

inline constexpr std::size_t static_shared_limit = std::size_t{48} << 10;
inline constexpr std::size_t total_shared_limit = std::size_t{227} << 10;

class SharedArena {
 public:
  void begin_launch(std::size_t dynamic_bytes, const LaunchConditions& conditions);
  void begin_block();
  /// Null when the block's arrays would exceed CUDA's limits.
  void* array(const void* key, const char* name, std::size_t bytes, std::size_t alignment);

  /// Describes an access to `address` if it lies around one of the arrays.
  std::optional<std::string> describe_overrun(const std::byte* address) const;
  /// Describes the first overwritten canary.
  std::optional<std::string> find_overrun() const;

 private:
  struct Array {
    const void* key;
    const char* name;
    std::byte* data;
    std::size_t bytes;
    Region region;
  };

  std::vector<Array> arrays_;
  std::vector<Region> spare_regions_;
  std::size_t dynamic_bytes_ = 0;
  std::size_t static_bytes_ = 0;
  LaunchConditions conditions_;
};

}  // namespace conformance::emulator
