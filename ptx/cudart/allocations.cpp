#include <fmt/core.h>

#include <algorithm>

#include "ptx/cudart/tasks.hpp"
#include "ptx/host/loaded_objects.hpp"

namespace conformance::ptx {
namespace {

struct PointerAttributes {
  int type, device;
  const void *on_device, *on_host;
};

std::string next_name(std::size_t bytes, const char* function) {
  static std::uint64_t count = 0;
  return fmt::format("allocation {} ({} bytes from {})", ++count, bytes, function);
}

void poison(Device& device, Area& area) {
  // Under conformance-emulate, any of them may be a result.
  area.is_scratch = !device.host_watch;
  // Python's pools of pinned memory hand out parts of a block, and NumPy reads beyond them.
  if (device.serves_python && area.is_shared_with_host) return;
  if (device.host_watch) {
    fill_with_poison(area.data, area.bytes, area.address);
  } else if (!area.is_shared_with_host) {
    std::fill_n(area.data, area.bytes, device.settings.shared_poison);
  } else {
    return;
  }
  area.mark_unwritten();
}

Status allocate_now(void** address, std::size_t bytes, MemoryType type, const char* function) {
  return answer([&](Device& device) {
    forbid_unsafe_call(device);
    give(address, nullptr);
    if (bytes == 0) return;
    Area& area = device.heap.allocate(bytes, type, Source::allocation, next_name(bytes, function));
    poison(device, area);
    *address = reinterpret_cast<void*>(area.address);
  });
}

/// With its cache turned off, each tensor has exact bounds. The calls keep the meaning that they have in that
/// cache.
bool is_pytorchs_allocator(const void* caller) { return object_at(caller).name().starts_with("libc10_cuda"); }

/// A graph has its tensors for good, whatever becomes of them in Python.
std::set<const void*>& tensors_of_graphs() {
  static auto* const all = new std::set<const void*>;
  return *all;
}

/// As its cache would count them.
std::uint64_t in_whole_blocks(std::uint64_t bytes) { return (bytes + 511) / 512 * 512; }

Status allocate_tensor(void** address, std::size_t bytes) {
  const ScriptPlace place;
  return answer([&](Device& device) {
    give(address, nullptr);
    if (bytes == 0) return;
    Area& area = device.heap.allocate(bytes, MemoryType::device, Source::allocation,
                                      fmt::format("the tensor made at {}", ScriptPlace::line()));
    poison(device, area);
    // Many a kernel passes on the padding of a buffer, which matters only if an operator then uses it.
    area.is_scratch = true;
    *address = reinterpret_cast<void*>(area.address);
    auto& [now, most] = device.tensor_bytes;
    most = std::max(most, now += in_whole_blocks(bytes));
    if (device.streams.is_capturing()) tensors_of_graphs().insert(*address);
  });
}

/// It waits for nothing, and since a destructor calls it, it cannot fail.
Status free_tensor(const void* address) {
  answer([&](Device& device) {
    if (device.streams.has_pending()) device.streams.trust_callbacks();
    if (!device.heap.starts_at(address)) return;
    device.tensor_bytes[0] -= in_whole_blocks(device.heap.at(reinterpret_cast<std::uint64_t>(address)).bytes);
    if (!tensors_of_graphs().contains(address)) device.free(address);
  });
  return Status::success;
}

Finding not_live(const void* address) {
  return {Finding::Kind::illegal_address, "a free of what is not the start of a live allocation",
          reinterpret_cast<std::uint64_t>(address)};
}

enum class Freeing : std::uint8_t { device, pinned, registered };

void check_may_free(Device& device, const void* address, Freeing how) {
  if (!device.heap.starts_at(address) || device.heap.source_of(address) == Source::runtime)
    throw ApiError(Status::invalid_value, not_live(address));
  const Freeing right = device.heap.source_of(address) == Source::registration ? Freeing::registered
                        : device.heap.type_at(address) == MemoryType::pinned   ? Freeing::pinned
                                                                               : Freeing::device;
  constexpr std::array causes{"this memory needs cudaFree", "this memory needs cudaFreeHost",
                              "this memory needs cudaHostUnregister"};
  require(how == right, causes[static_cast<std::size_t>(right)]);
}

void reach_all_of(Device& device, const void* address) {
  Area& area = *device.memory.allocation_at(reinterpret_cast<std::uint64_t>(address));
  if (StreamRaces* const races = device.stream_races()) races->reach(area, 0, area.bytes, true);
}

Status free_now(void* address, Freeing how) {
  return answer([&](Device& device) {
    if (address == nullptr) return;
    forbid_unsafe_call(device);
    if (device.heap.is_reserved(address)) {
      // For memory from a pool, it waits for nothing.
      Stream& own = device.streams.create(false);
      device.streams.submit(own, free_task(device, address));
      return device.streams.destroy(&own);
    }
    check_may_free(device, address, how);
    device.streams.finish_all();
    device.free(address);
  });
}

}  // namespace

Task allocation_task(Device& device, void** address, std::size_t bytes) {
  give(address, nullptr);
  if (bytes == 0) return {};
  *address = reinterpret_cast<void*>(device.heap.reserve(bytes, true));
  const auto work = [&device, start = *address, bytes,
                     name = next_name(bytes, "cudaMallocAsync")](const Stream&) {
    if (device.heap.starts_at(start))
      throw Finding(Finding::Kind::misuse,
                    "a graph is launched again before its " + name + " has been freed");
    poison(device, device.heap.allocate(bytes, MemoryType::device, Source::allocation, name,
                                        reinterpret_cast<std::uint64_t>(start)));
    reach_all_of(device, start);
  };
  return {Task::Kind::allocation, work, device.caller()};
}

Task free_task(Device& device, void* address) {
  if (address == nullptr) return {};
  if (!device.heap.is_reserved(address)) check_may_free(device, address, Freeing::device);
  const auto work = [&device, address](const Stream&) {
    if (!device.heap.starts_at(address)) throw not_live(address);
    reach_all_of(device, address);
    device.free(address);
  };
  return {Task::Kind::free, work, device.caller()};
}

CUDA_API(cudaMalloc)(void** address, std::size_t bytes) {
  if (is_pytorchs_allocator(__builtin_return_address(0))) return allocate_tensor(address, bytes);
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
CUDA_STREAM_API(cudaMallocAsync)(void** address, std::size_t bytes, void* stream) {
  return answer([&](Device& device) {
    device.streams.submit(stream_of(device, stream), allocation_task(device, address, bytes));
  });
}
CUDA_STREAM_API(cudaMallocFromPoolAsync)(void** address, std::size_t bytes, void* /*pool*/, void* stream) {
  return cudaMallocAsync(address, bytes, stream);
}

CUDA_API(cudaFree)(void* address) {
  return is_pytorchs_allocator(__builtin_return_address(0)) ? free_tensor(address)
                                                            : free_now(address, Freeing::device);
}
CUDA_API(cudaFreeHost)(void* address) { return free_now(address, Freeing::pinned); }
CUDA_STREAM_API(cudaFreeAsync)(void* address, void* stream) {
  return answer(
      [&](Device& device) { device.streams.submit(stream_of(device, stream), free_task(device, address)); });
}

CUDA_API(cudaHostRegister)(void* address, std::size_t bytes) {
  return answer([&](Device& device) {
    require(address != nullptr && bytes > 0 && device.heap.type_at(address) == MemoryType::unregistered,
            "the memory is empty, or is known to CUDA already");
    device.heap.adopt(address, bytes, MemoryType::pinned, Source::registration,
                      fmt::format("{} bytes given to cudaHostRegister", bytes));
  });
}
CUDA_API(cudaHostUnregister)(void* address) { return free_now(address, Freeing::registered); }
CUDA_API(cudaHostGetDevicePointer)(void** on_device, void* on_host) {
  return answer([&](Device& device) {
    require(device.heap.type_at(on_host) == MemoryType::pinned, "the memory is not pinned");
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
CUDA_API(cudaMemAdvise)(const void* start, std::size_t bytes) {
  return answer([&](Device& device) {
    const auto address = reinterpret_cast<std::uint64_t>(start);
    require(device.heap.type_at(start) == MemoryType::managed &&
                device.memory.allocation_at(address)->holds(address, bytes),
            "the memory is not within one managed allocation");
  });
}
CUDA_API(cudaMemAdvise_v2)(const void* start, std::size_t bytes) { return cudaMemAdvise(start, bytes); }
CUDA_STREAM_API(cudaMemPrefetchAsync)(const void* start, std::size_t bytes) {
  return cudaMemAdvise(start, bytes);
}
CUDA_STREAM_API(cudaMemPrefetchAsync_v2)(const void* start, std::size_t bytes) {
  return cudaMemAdvise(start, bytes);
}
CUDA_STREAM_API(cudaStreamAttachMemAsync)() { return Status::success; }
CUDA_API(cudaMemPoolTrimTo)() { return Status::success; }
CUDA_API(cudaDeviceGraphMemTrim)() { return Status::success; }
CUDA_API(cudaMemPoolSetAttribute)() { return Status::success; }
CUDA_API(cudaDeviceGetDefaultMemPool)(void** pool) {
  return answer([&](Device& device) { give(pool, &device.heap); });
}

}  // namespace conformance::ptx
