// Allocations, copies and fills.
#include "ptx/driver/api.hpp"

namespace conformance::ptx {
namespace {

Status copy_bytes(void* to, const void* from, std::size_t bytes, CopyKind kind, std::optional<void*> stream) {
  return answer_copy({to, bytes, from, bytes, bytes, 1, kind}, stream);
}

/// CUDA_MEMCPY2D.
struct Rectangle {
  struct Side {
    std::size_t x, y;
    int type;
    std::byte *on_host, *on_device;
    void* array;
    std::size_t pitch;

    std::byte* start() const { return (type == 1 ? on_host : on_device) + y * pitch + x; }
  } from, to;
  std::size_t width, height;
};

Status copy_rectangle(const Rectangle& copy, std::optional<void*> stream) {
  constexpr int array = 3;
  if (copy.from.type == array || copy.to.type == array) return lacking("arrays");
  return answer_copy({copy.to.start(), copy.to.pitch, copy.from.start(), copy.from.pitch, copy.width,
                      copy.height, CopyKind::inferred},
                     stream);
}

/// Returns whether it knows that CUpointer_attribute. Of unknown memory, all are zero.
bool describe_pointer(Device& device, int attribute, void* to, void* address) {
  const Area* const area = device.memory.allocation_at(reinterpret_cast<std::uint64_t>(address));
  const MemoryType type = device.heap.type_at(address);
  const auto set = [&]<class T>(T value) { *static_cast<T*>(to) = area != nullptr ? value : T{}; };
  const auto [start, bytes] = area != nullptr ? std::pair{area->address, area->bytes} : std::pair{0UL, 0UL};
  enum : int { of_context = 1, of_type, on_device, on_host, id = 7, is_managed, ordinal, first = 11, size };
  switch (attribute) {
    case of_context:
      return set(context()), true;
    case of_type:
      return set(type == MemoryType::pinned ? 1 : 2), true;
    case on_device:
    case on_host:
      return set(attribute == on_host && type == MemoryType::device ? nullptr : address), true;
    case is_managed:
      return set(type == MemoryType::managed), true;
    case ordinal:
      return set(0), true;
    case id:
    case first:
    case size:
      return set(attribute == size ? bytes : start), true;
    default:
      return false;
  }
}

}  // namespace

SAME_AS(cuMemAlloc_v2, cudaMalloc)
SAME_AS(cuMemAllocPitch_v2, cudaMallocPitch)
SAME_AS(cuMemAllocManaged, cudaMallocManaged)
SAME_AS(cuMemAllocHost_v2, cudaMallocHost)
SAME_AS(cuMemHostAlloc, cudaHostAlloc)
SAME_AS(cuMemAllocAsync, cudaMallocAsync)
SAME_AS(cuMemAllocFromPoolAsync, cudaMallocFromPoolAsync)
SAME_AS(cuMemFree_v2, cudaFree)
SAME_AS(cuMemFreeHost, cudaFreeHost)
SAME_AS(cuMemFreeAsync, cudaFreeAsync)
SAME_AS(cuMemHostRegister_v2, cudaHostRegister)
SAME_AS(cuMemHostUnregister, cudaHostUnregister)
SAME_AS(cuMemHostGetDevicePointer_v2, cudaHostGetDevicePointer)
SAME_AS(cuMemGetInfo_v2, cudaMemGetInfo)
SAME_AS(cuMemPrefetchAsync_v2, cudaMemPrefetchAsync)
SAME_AS(cuMemAdvise_v2, cudaMemAdvise)
DOES_NOTHING(cuMemPoolSetAttribute)

CUDA_API(cuPointerGetAttributes)(unsigned count, const int* attributes, void* const* values, void* address) {
  return answer([&](Device& device) {
    for (unsigned i = 0; i < count; ++i) {
      if (!describe_pointer(device, attributes[i], values[i], address))
        throw ReadError("the stand-in for CUDA lacks the pointer attribute " + std::to_string(attributes[i]));
    }
  });
}
/// Programs learn by its error that memory is the host's, so that is no finding.
CUDA_API(cuPointerGetAttribute)(void* value, int attribute, void* address) {
  bool is_known = false;
  answer([&](Device& device) { is_known = device.heap.type_at(address) != MemoryType::unregistered; });
  return is_known ? cuPointerGetAttributes(1, &attribute, &value, address) : Status::invalid_value;
}
CUDA_API(cuMemGetAddressRange_v2)(std::uint64_t* start, std::size_t* bytes, std::uint64_t address) {
  return answer([&](Device& device) {
    const Area* const area = device.memory.allocation_at(address);
    require(area != nullptr, "the address is in no allocation");
    if (start != nullptr) *start = area->address;
    if (bytes != nullptr) *bytes = area->bytes;
  });
}

#define COPY(name, later, kind)                                                         \
  CUDA_STREAM_API(name)(void* to, const void* from, std::size_t bytes) {                \
    return copy_bytes(to, from, bytes, CopyKind::kind, std::nullopt);                   \
  }                                                                                     \
  CUDA_STREAM_API(later)(void* to, const void* from, std::size_t bytes, void* stream) { \
    return copy_bytes(to, from, bytes, CopyKind::kind, stream);                         \
  }
COPY(cuMemcpy, cuMemcpyAsync, inferred)
COPY(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, host_to_device)
COPY(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, device_to_host)
COPY(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, device_to_device)
CUDA_STREAM_API(cuMemcpy2D_v2)(const Rectangle* copy) { return copy_rectangle(*copy, std::nullopt); }
CUDA_STREAM_API(cuMemcpy2DAsync_v2)(const Rectangle* copy, void* stream) {
  return copy_rectangle(*copy, stream);
}

#define FILL(bits)                                                                                        \
  CUDA_STREAM_API(cuMemsetD##bits##_v2)(void* start, unsigned value, std::size_t count) {                 \
    return answer_fill({start, 0, value, (bits) / 8, count, 1}, std::nullopt);                            \
  }                                                                                                       \
  CUDA_STREAM_API(cuMemsetD##bits##Async)(void* start, unsigned value, std::size_t count, void* stream) { \
    return answer_fill({start, 0, value, (bits) / 8, count, 1}, stream);                                  \
  }
FILL(8)
FILL(16)
FILL(32)

}  // namespace conformance::ptx
