// The work that the runtime's functions put on a stream or into a graph. All of these throw ApiError.
#pragma once

#include "ptx/cudart/api.hpp"
#include "ptx/device/launch.hpp"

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
  /// Outside a graph, CUDA has finished with pageable memory when the call returns.
  bool is_in_graph = true;
};

/// As cudaMemsetParams. Its width is in elements.
struct Fill {
  void* start;
  std::size_t pitch;
  unsigned value, element_bytes;
  std::size_t width, height;
};

struct Configuration {
  Dim3 grid, block;
  std::size_t shared_bytes;
  void* stream;
};

struct LaunchAttribute {
  enum : int {
    cooperative = 2,
    cluster_dimension = 4,
    programmatic_serialization = 6,
    programmatic_event = 7,
    completion_event = 12
  };
  int id;
  alignas(8) std::array<std::uint32_t, 16> value;
};

struct ExtendedConfiguration {
  Configuration common;
  const LaunchAttribute* attributes;
  unsigned count;
};

/// The first fields of cudaFuncAttributes.
struct FunctionAttributes {
  std::size_t shared_bytes, constant_bytes, local_bytes;
  int most_threads, registers, ptx_version, binary_version, cache_mode, most_dynamic_shared,
      preferred_carveout;
  std::array<int, 23> rest;
};
static_assert(sizeof(FunctionAttributes) == 144);

Entry& entry_of(Device& device, const void* handle);
const Kernel& kernel_of(const Entry& entry);

Task copy_task(Device& device, const Copy& copy);
Task fill_task(Device& device, const Fill& fill);
Task launch_task(Device& device, const void* handle, const LaunchRequest& request, void** arguments);
Task callback_task(Device& device, std::function<void()> function);
/// In the order of a stream. The address is given at once.
Task allocation_task(Device& device, void** address, std::size_t bytes);
Task free_task(Device& device, void* address);

/// With no stream, it goes on the default one, and is waited for as cudaMemcpy's is.
void copy(Device& device, Copy request, std::optional<void*> stream);

// Whole calls, which throw nothing.
Status answer_copy(const Copy& request, std::optional<void*> stream);
Status answer_fill(const Fill& fill, std::optional<void*> stream);
Status start_launch(const void* handle, const LaunchRequest& request, void** arguments, void* stream);

/// Graphs that can be changed, by their handles.
Handles<TaskGraph>& graphs();

}  // namespace conformance::ptx
