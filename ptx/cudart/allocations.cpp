#include <fmt/core.h>

#include <algorithm>

#include "ptx/cudart/api.hpp"

namespace conformance::ptx {
namespace {

struct PointerAttributes {
  int type, device;
  const void *on_device, *on_host;
};

void allocate(Device& device, void** address, std::size_t bytes, MemoryType type, const char* function) {
  static std::uint64_t count = 0;
  give(address, nullptr);
  if (bytes == 0) return;
  Area& area = device.heap.allocate(
      bytes, type, fmt::format("allocation {} ({} bytes from {})", ++count, bytes, function));
  area.is_scratch = device.allocations_are_scratch;
  *address = reinterpret_cast<void*>(area.address);
  // What the host writes to the other kinds is not seen.
  if (type != MemoryType::device) return;
  std::fill_n(area.data, bytes, device.settings.shared_poison);
  area.mark_unwritten();
}

Status allocate_now(void** address, std::size_t bytes, MemoryType type, const char* function) {
  return answer([&](Device& device) {
    forbid_unsafe_call(device);
    allocate(device, address, bytes, type, function);
  });
}

void check_may_free(Device& device, const void* address) {
  if (device.heap.starts_at(address)) return;
  device.on_refusal({Finding::Kind::illegal_address, "a free of what is not the start of a live allocation",
                     reinterpret_cast<std::uint64_t>(address)});
  throw ApiError(Status::invalid_value);
}

}  // namespace

CUDA_API(cudaMalloc)(void** address, std::size_t bytes) {
  return allocate_now(address, bytes, MemoryType::device, "cudaMalloc");
}
CUDA_API(cudaMallocManaged)(void** address, std::size_t bytes) {
  return allocate_now(address, bytes, MemoryType::managed, "cudaMallocManaged");
}
CUDA_API(cudaMallocHost)(void** address, std::size_t bytes) {
  return allocate_now(address, bytes, MemoryType::pinned, "cudaMallocHost");
}
CUDA_API(cudaHostAlloc)(void** address, std::size_t bytes) {
  return allocate_now(address, bytes, MemoryType::pinned, "cudaHostAlloc");
}
CUDA_API(cudaMallocPitch)(void** address, std::size_t* pitch, std::size_t width, std::size_t height) {
  *pitch = (width + 511) / 512 * 512;
  return allocate_now(address, *pitch * height, MemoryType::device, "cudaMallocPitch");
}
CUDA_API(cudaMallocAsync)(void** address, std::size_t bytes) {
  return answer(
      [&](Device& device) { allocate(device, address, bytes, MemoryType::device, "cudaMallocAsync"); });
}

CUDA_API(cudaFree)(void* address) {
  return answer([&](Device& device) {
    if (address == nullptr) return;
    forbid_unsafe_call(device);
    check_may_free(device, address);
    device.streams.finish_all();
    device.heap.free(address);
  });
}
CUDA_API(cudaFreeHost)(void* address) { return cudaFree(address); }
CUDA_API(cudaFreeAsync)(void* address, void* stream) {
  return answer([&](Device& device) {
    Stream& own = device.streams.find(stream);
    // A graph needs its memory at every replay.
    if (address == nullptr || own.capture) return;
    check_may_free(device, address);
    device.streams.submit(own, [&device, address](const Stream&) { device.heap.free(address); });
  });
}

CUDA_API(cudaHostRegister)(void* address, std::size_t bytes) {
  return answer([&](Device& device) {
    require(address != nullptr && bytes > 0 && device.heap.type_at(address) == MemoryType::unregistered);
    device.heap.adopt(address, bytes, MemoryType::pinned,
                      fmt::format("{} bytes given to cudaHostRegister", bytes));
  });
}
CUDA_API(cudaHostUnregister)(void* address) { return cudaFree(address); }
CUDA_API(cudaHostGetDevicePointer)(void** on_device, void* on_host) {
  return answer([&](Device& device) {
    require(device.heap.type_at(on_host) == MemoryType::pinned);
    give(on_device, on_host);
  });
}
CUDA_API(cudaPointerGetAttributes)(PointerAttributes* attributes, const void* address) {
  return answer([&](Device& device) {
    const MemoryType type = device.heap.type_at(address);
    give(attributes, {static_cast<int>(type), type == MemoryType::unregistered ? -2 : 0,
                      type == MemoryType::unregistered ? nullptr : address,
                      type == MemoryType::device ? nullptr : address});
  });
}
CUDA_API(cudaMemGetInfo)(std::size_t* free, std::size_t* total) {
  return answer([&](Device& device) {
    give(free, device.heap.free_bytes());
    give(total, Heap::total_bytes());
  });
}

// Hints, which change no result.
CUDA_API(cudaMemPrefetchAsync)() { return Status::success; }
CUDA_API(cudaMemPrefetchAsync_v2)() { return Status::success; }
CUDA_API(cudaMemAdvise)() { return Status::success; }
CUDA_API(cudaMemAdvise_v2)() { return Status::success; }
CUDA_API(cudaStreamAttachMemAsync)() { return Status::success; }
CUDA_API(cudaMemPoolSetAttribute)() { return Status::success; }
CUDA_API(cudaDeviceGetDefaultMemPool)(void** pool) {
  return answer([&](Device& device) { give(pool, &device.heap); });
}

}  // namespace conformance::ptx
