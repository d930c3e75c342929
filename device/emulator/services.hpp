// The table that emulated kernels call, and the one stream behind it.
#pragma once

#include <conformance/emulator.h>

#include "device/emulator/late_stores.hpp"
#include "device/emulator/side_streams.hpp"
#include "device/runtime/runtime.hpp"

namespace conformance::emulator {

const ConformanceEmulator& services();

/// Work on this stream waits until it is synchronised, while work on one that does not wait for it runs at
/// once. That is the worst order that CUDA allows for a kernel launched on the wrong stream.
struct Stream {
  static Stream& instance();

  Work pending;
  SideStreams sides;
  LateStores late_stores;
  std::set<const void*> launched_kernels;
  bool capturing = false;
  /// Set when a call waits for this stream.
  bool awaited = false;
  /// Set when host code touches device memory.
  const void* volatile touched_by_host = nullptr;
  LaunchConditions conditions;
  /// Met by work on another stream, and reported at the next synchronisation as CUDA would.
  std::optional<DeviceFault> fault;
};

/// Turns an illegal access or a trap inside a kernel into a DeviceFault. Any other is left to the earlier
/// handler.
void catch_kernel_faults();

}  // namespace conformance::emulator
