// On a GPU, kernels cannot reach the host's memory and the host cannot reach the device's. Here both are one
// process's memory, so the two are kept apart by hand.
#pragma once

#include <map>

#include "device/runtime/runtime.hpp"

namespace conformance::emulator {

class AddressSpace {
 public:
  static AddressSpace& instance();

  void add(const Region& region);
  void remove(const Region& region);

  /// What a kernel is given for a pointer argument. One into the host's memory is replaced by one that
  /// faults, since passing it is harmless and only using it is not.
  const void* as_kernel_argument(const void* pointer) const;
  bool stands_for_host_memory(const void* address) const;

  /// From now on, the host faults in these regions. Returns those that it did before.
  std::span<const Region> close_to_host(std::span<const Region> regions);
  bool is_closed(const void* address) const;

 private:
  AddressSpace();

  /// The ends of the regions that kernels can reach, guard pages included, by their starts.
  std::map<std::uintptr_t, std::uintptr_t> reachable_;
  std::span<const Region> closed_;
  /// The middle of a stretch of addresses with nothing behind them.
  std::uintptr_t nowhere_;
};

/// Closes just these regions to the host while it exists. With none, it lets the device's own work through.
class ClosedToHost {
 public:
  explicit ClosedToHost(std::span<const Region> regions)
      : before_(AddressSpace::instance().close_to_host(regions)) {}
  ClosedToHost(const ClosedToHost&) = delete;
  ClosedToHost& operator=(const ClosedToHost&) = delete;
  ~ClosedToHost() { AddressSpace::instance().close_to_host(before_); }

 private:
  std::span<const Region> before_;
};

}  // namespace conformance::emulator
