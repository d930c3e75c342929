// The heap of `malloc` and `new` in device code. Each allocation is an area of its own, with exact bounds.
#pragma once

#include "ptx/device/device.hpp"

namespace conformance::ptx {

class DeviceMalloc final : public KernelHeap {
 public:
  static DeviceMalloc& instance();

  std::uint64_t allocate(std::uint64_t bytes, std::uint64_t alignment, const std::string& origin) override;
  Area* starting_at(std::uint64_t address) override;
  void free(Area& area) override;
  /// Removes what the launch has freed, to which its blocks may have pointed until now.
  void end_launch();
  /// For cudaDeviceReset.
  void reset();

  bool holds(const void* address) const;
  /// The value of cudaLimitMallocHeapSize.
  std::uint64_t limit() const { return limit_; }
  /// Throws ApiError.
  void set_limit(std::uint64_t bytes);

 private:
  static constexpr std::uint64_t default_limit = 8 << 20;

  std::uint64_t next_address(std::uint64_t bytes, std::uint64_t alignment);

  Device& device_ = Device::instance();
  std::uint64_t limit_ = default_limit;
  std::uint64_t used_ = 0;
  bool was_used_ = false;
  /// The addresses that have been reserved and not yet given out.
  std::uint64_t next_ = 0, end_ = 0;
  std::map<std::uint64_t, Area*> live_;
  std::vector<std::uint64_t> freed_;
};

}  // namespace conformance::ptx
