// Holds a launch to CUDA's limits, and makes a task of it.
#pragma once

#include "ptx/device/device.hpp"

namespace conformance::ptx {

inline constexpr std::uint64_t default_shared_bytes = 48 << 10;

struct LaunchRequest {
  Dim3 grid, block;
  std::uint64_t shared_bytes = 0;
  bool is_cooperative = false;
  bool starts_early = false;
  /// In blocks.
  std::optional<Dim3> cluster{};
};

/// `arguments` has the address of each. Throws ApiError and ReadError.
Task launch_of(Entry& entry, LaunchRequest request, const void* const* arguments);

std::uint64_t most_dynamic_shared(const Entry& entry, const Kernel& kernel);
std::uint64_t most_cluster_blocks(const Entry& entry, const Kernel& kernel);
std::uint64_t most_threads(const Kernel& kernel);
std::uint64_t blocks_per_multiprocessor(const Kernel& kernel, std::uint64_t threads,
                                        std::uint64_t shared_bytes);
std::uint64_t resident_blocks(const Kernel& kernel, std::uint64_t threads, std::uint64_t shared_bytes);

}  // namespace conformance::ptx
