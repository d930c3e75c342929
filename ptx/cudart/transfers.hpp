// Copies and fills, as the stand-in runtime's functions share them.
#pragma once

#include "ptx/cudart/api.hpp"

namespace conformance::ptx {

/// The values of cudaMemcpyKind.
enum class CopyKind : int { host_to_host, host_to_device, device_to_host, device_to_device, inferred };

/// Rows of bytes, each a pitch after the one before it.
struct Copy {
  void* to;
  std::size_t to_pitch;
  const void* from;
  std::size_t from_pitch;
  std::size_t width, height;
  CopyKind kind;
};

/// With no stream, it goes on the default one and is waited for.
void copy(Device& device, const Copy& request, std::optional<void*> stream);

}  // namespace conformance::ptx
