// Copies and fills.
#include <fmt/core.h>

#include <cstring>

#include "ptx/cudart/tasks.hpp"
#include "ptx/device/device_malloc.hpp"

namespace conformance::ptx {
namespace {

struct Stretch {
  std::byte* data;
  /// Null for pageable memory.
  Area* area = nullptr;
  std::uint64_t offset = 0;

  bool follows_unwritten() const { return area != nullptr && !area->difference.empty(); }
};

/// Empty if it begins in the device's memory and does not stay in one allocation.
std::optional<Stretch> find(Device& device, const void* start, std::size_t bytes) {
  const auto address = reinterpret_cast<std::uint64_t>(start);
  Area* area = device.memory.find(address, bytes);
  if (area == nullptr) area = device.memory.allocation_at(address);
  if (area == nullptr && !device.heap.is_hidden(start))
    return Stretch{static_cast<std::byte*>(const_cast<void*>(start))};
  if (area == nullptr || !area->holds(address, bytes)) return std::nullopt;
  return Stretch{area->data + (address - area->address), area, address - area->address};
}

Finding outside(const void* start, std::size_t bytes) {
  return {Finding::Kind::illegal_address,
          fmt::format("a copy or fill of {} bytes that does not lie in one allocation", bytes),
          reinterpret_cast<std::uint64_t>(start)};
}

/// By the time that work runs, its memory may have been freed.
Stretch reach_row(const void* start, std::size_t pitch, std::size_t row, std::size_t width, bool writes) {
  Device& device = Device::instance();
  const void* const own = static_cast<const std::byte*>(start) + row * pitch;
  const std::optional<Stretch> stretch = find(device, own, width);
  if (!stretch) throw outside(own, width);
  if (stretch->area == nullptr) return *stretch;
  if (StreamRaces* const races = device.stream_races())
    races->reach(*stretch->area, stretch->offset, width, writes);
  if (!writes) stretch->area->forget_what_the_host_wrote(stretch->offset, width);
  return *stretch;
}

enum class Side : std::uint8_t { host, device, either };

void check(Device& device, const void* start, std::size_t pitch, std::size_t width, std::size_t height,
           Side side) {
  require(start != nullptr, "a pointer is null");
  require(!DeviceMalloc::instance().holds(start), "the runtime cannot reach memory from a kernel's malloc");
  require(width <= pitch || height == 1, Status::invalid_pitch);
  const bool is_of_device = device.heap.type_at(start) == MemoryType::device || device.heap.is_hidden(start);
  const auto refuse = [](const char* cause) {
    throw ApiError(Status::invalid_value, Finding(Finding::Kind::address_space, cause));
  };
  if (side == Side::device && !is_of_device && device.heap.type_at(start) == MemoryType::unregistered)
    refuse("a copy or fill is given host memory as the device's");
  if (side == Side::host && is_of_device) refuse("a copy is given device memory as the host's");
  // A graph's own memory is there only while it runs.
  const std::size_t bytes = (height - 1) * pitch + width;
  if (!find(device, start, bytes) && !device.heap.is_reserved(start))
    throw ApiError(Status::invalid_value, outside(start, bytes));
}

bool overlaps_itself(const Copy& copy) {
  const auto from = reinterpret_cast<std::intptr_t>(copy.from);
  const auto width = static_cast<std::intptr_t>(copy.width);
  for (std::size_t row = 0; row < copy.height; ++row) {
    const std::intptr_t to =
        reinterpret_cast<std::intptr_t>(copy.to) + static_cast<std::intptr_t>(row * copy.to_pitch) - from;
    // The last row of the source that starts before this one ends.
    const auto pitch = static_cast<std::intptr_t>(std::max(copy.from_pitch, copy.width));
    const std::intptr_t other =
        std::min((to + width - 1) / pitch, static_cast<std::intptr_t>(copy.height) - 1);
    if (to + width > 0 && other * pitch + width > to) return true;
  }
  return false;
}

void copy_rows(const Copy& copy) {
  Device& device = Device::instance();
  for (std::size_t row = 0; row < copy.height; ++row) {
    const Stretch from = reach_row(copy.from, copy.from_pitch, row, copy.width, false);
    const Stretch to = reach_row(copy.to, copy.to_pitch, row, copy.width, true);
    std::memmove(to.data, from.data, copy.width);
    if (device.uploads && to.area != nullptr && device.heap.type_at(copy.from) != MemoryType::device &&
        !device.heap.is_hidden(copy.from))
      device.uploads->add(to.data, {to.data, copy.width});
    if (to.follows_unwritten() && from.area != nullptr && from.area->difference.may_be_set()) {
      std::memmove(to.area->difference.to_change(to.offset), &from.area->difference[from.offset], copy.width);
    } else if (to.area != nullptr) {
      to.area->difference.mark_written(to.offset, copy.width);
    }
    if (!device.host_watch) continue;
    for (const Stretch* own : {&from, &to}) {
      if (copy.is_in_graph && own->area == nullptr && device.stream_races() != nullptr)
        device.stream_races()->reach_pageable(own->data, copy.width, own == &to);
    }
    if (from.area != nullptr && (to.area == nullptr || to.area->is_shared_with_host))
      device.host_watch->unwritten.receive(to.data, *from.area, from.offset, copy.width, device.origin());
    if (!from.follows_unwritten() && to.area != nullptr)
      device.host_watch->unwritten.give_back(*to.area, to.offset, copy.width);
  }
  device.late_stores.settle();
}

void fill_rows(const Fill& fill) {
  const std::size_t bytes = fill.width * fill.element_bytes;
  for (std::size_t row = 0; row < fill.height; ++row) {
    const Stretch to = reach_row(fill.start, fill.pitch, row, bytes, true);
    std::memset(to.data, static_cast<int>(fill.value), bytes);
    for (std::size_t at = 0; fill.element_bytes > 1 && at < bytes; at += fill.element_bytes)
      std::memcpy(to.data + at, &fill.value, fill.element_bytes);
    if (to.area != nullptr) to.area->difference.mark_written(to.offset, bytes);
  }
  Device::instance().late_stores.settle();
}

Status fill_bytes(void* start, std::size_t pitch, int value, std::size_t width, std::size_t height,
                  std::optional<void*> stream) {
  return answer_fill({start, pitch, static_cast<unsigned>(value), 1, width, height}, stream);
}

}  // namespace

Status answer_copy(const Copy& request, std::optional<void*> stream) {
  const ScriptPlace place;
  return answer([&](Device& device) { copy(device, request, stream); });
}

Status answer_fill(const Fill& fill, std::optional<void*> stream) {
  const ScriptPlace place;
  return answer([&](Device& device) {
    Stream& own = stream_of(device, stream.value_or(nullptr));
    device.streams.submit(own, fill_task(device, fill));
    // Even cudaMemset returns at once, unless the memory is pinned.
    if (!stream && device.heap.type_at(fill.start) == MemoryType::pinned) device.streams.finish(own);
  });
}

Task copy_task(Device& device, const Copy& copy) {
  using enum CopyKind;
  require(copy.kind >= host_to_host && copy.kind <= inferred, Status::invalid_copy_direction);
  if (copy.width == 0 || copy.height == 0) return {};
  const auto side = [&](CopyKind of_device) {
    return copy.kind == inferred                                     ? Side::either
           : copy.kind == of_device || copy.kind == device_to_device ? Side::device
                                                                     : Side::host;
  };
  check(device, copy.to, copy.to_pitch, copy.width, copy.height, side(host_to_device));
  check(device, copy.from, copy.from_pitch, copy.width, copy.height, side(device_to_host));
  require((copy.to == copy.from && copy.to_pitch == copy.from_pitch) || !overlaps_itself(copy),
          "the source and the target of a copy overlap, which CUDA leaves undefined");
  return {Task::Kind::copy, [copy](const Stream&) { copy_rows(copy); }, device.caller()};
}

Task fill_task(Device& device, const Fill& fill) {
  if (fill.width == 0 || fill.height == 0) return {};
  require(fill.element_bytes == 1 || fill.element_bytes == 2 || fill.element_bytes == 4,
          "a fill's elements must have 1, 2 or 4 bytes");
  check(device, fill.start, fill.pitch, fill.width * fill.element_bytes, fill.height, Side::device);
  return {Task::Kind::fill, [fill](const Stream&) { fill_rows(fill); }, device.caller()};
}

void copy(Device& device, Copy request, std::optional<void*> stream) {
  Stream& own = stream_of(device, stream.value_or(nullptr));
  request.is_in_graph = own.capture != nullptr;
  Task task = copy_task(device, request);
  if (task.kind == Task::Kind::empty) return;
  const auto is_pageable = [&](const void* address) {
    return !own.capture && device.heap.type_at(address) == MemoryType::unregistered &&
           !device.heap.is_hidden(address);
  };
  if (const auto* const from = static_cast<const std::byte*>(request.from);
      stream && is_pageable(from) && (own.is_held || device.streams.has_pending())) {
    const auto staged = std::make_shared<std::vector<std::byte>>(
        from, from + (request.height - 1) * request.from_pitch + request.width);
    Copy later = request;
    later.from = staged->data();
    task.work = [later, staged](const Stream&) { copy_rows(later); };
  }
  device.streams.submit(own, std::move(task));
  // A cudaMemcpy from pageable memory may return while its last bytes are on their way. NVIDIA's own samples
  // count on it all the same, so here it waits.
  const bool stays_on_device = device.heap.type_at(request.to) == MemoryType::device &&
                               device.heap.type_at(request.from) == MemoryType::device;
  if (stream ? is_pageable(request.to) : !stays_on_device) device.streams.finish(own);
}

CUDA_STREAM_API(cudaMemcpy)(void* to, const void* from, std::size_t bytes, CopyKind kind) {
  return answer_copy({to, bytes, from, bytes, bytes, 1, kind}, std::nullopt);
}
CUDA_STREAM_API(cudaMemcpyAsync)(void* to, const void* from, std::size_t bytes, CopyKind kind, void* stream) {
  return answer_copy({to, bytes, from, bytes, bytes, 1, kind}, stream);
}
CUDA_STREAM_API(cudaMemcpy2D)(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
                              std::size_t width, std::size_t height, CopyKind kind) {
  return answer_copy({to, to_pitch, from, from_pitch, width, height, kind}, std::nullopt);
}
CUDA_STREAM_API(cudaMemcpy2DAsync)(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
                                   std::size_t width, std::size_t height, CopyKind kind, void* stream) {
  return answer_copy({to, to_pitch, from, from_pitch, width, height, kind}, stream);
}

CUDA_STREAM_API(cudaMemset)(void* start, int value, std::size_t bytes) {
  return fill_bytes(start, bytes, value, bytes, 1, std::nullopt);
}
CUDA_STREAM_API(cudaMemsetAsync)(void* start, int value, std::size_t bytes, void* stream) {
  return fill_bytes(start, bytes, value, bytes, 1, stream);
}
CUDA_STREAM_API(cudaMemset2D)(void* start, std::size_t pitch, int value, std::size_t width,
                              std::size_t height) {
  return fill_bytes(start, pitch, value, width, height, std::nullopt);
}
CUDA_STREAM_API(cudaMemset2DAsync)(void* start, std::size_t pitch, int value, std::size_t width,
                                   std::size_t height, void* stream) {
  return fill_bytes(start, pitch, value, width, height, stream);
}

}  // namespace conformance::ptx
