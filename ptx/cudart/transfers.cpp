#include "ptx/cudart/transfers.hpp"

#include <fmt/core.h>

#include <cstring>

namespace conformance::ptx {
namespace {

struct Stretch {
  std::byte* data;
  /// Null if unwritten bytes are not followed there.
  std::byte* difference;
};

/// Empty if it begins in the device's memory and does not stay in one allocation.
std::optional<Stretch> find(Device& device, const void* start, std::size_t bytes) {
  const auto address = reinterpret_cast<std::uint64_t>(start);
  Area* area = device.memory.find(address, bytes);
  if (area == nullptr) area = device.memory.allocation_at(address);
  if (area == nullptr && !device.heap.is_hidden(start))
    return Stretch{static_cast<std::byte*>(const_cast<void*>(start)), nullptr};
  if (area == nullptr || !area->holds(address, bytes)) return std::nullopt;
  const std::uint64_t offset = address - area->address;
  return Stretch{area->data + offset, area->difference.empty() ? nullptr : &area->difference[offset]};
}

Finding outside(const void* start, std::size_t bytes) {
  return {Finding::Kind::illegal_address,
          fmt::format("a copy or fill of {} bytes that does not lie in one allocation", bytes),
          reinterpret_cast<std::uint64_t>(start)};
}

/// By the time that work runs, its memory may have been freed.
Stretch row_of(const void* start, std::size_t pitch, std::size_t row, std::size_t width) {
  const void* const own = static_cast<const std::byte*>(start) + row * pitch;
  if (const std::optional<Stretch> stretch = find(Device::instance(), own, width)) return *stretch;
  throw outside(own, width);
}

void check(Device& device, const void* start, std::size_t pitch, std::size_t width, std::size_t height,
           bool must_be_of_device) {
  require(start != nullptr && width <= pitch);
  const std::size_t bytes = (height - 1) * pitch + width;
  const bool is_misplaced = must_be_of_device && device.heap.type_at(start) == MemoryType::unregistered &&
                            !device.heap.is_hidden(start);
  if (!is_misplaced && find(device, start, bytes)) return;
  device.on_refusal(is_misplaced ? Finding(Finding::Kind::address_space,
                                           "a copy or fill is given host memory as the device's")
                                 : outside(start, bytes));
  throw ApiError(Status::invalid_value);
}

void copy_rows(const Copy& copy) {
  for (std::size_t row = 0; row < copy.height; ++row) {
    const Stretch to = row_of(copy.to, copy.to_pitch, row, copy.width);
    const Stretch from = row_of(copy.from, copy.from_pitch, row, copy.width);
    std::memmove(to.data, from.data, copy.width);
    if (to.difference != nullptr)
      from.difference != nullptr ? std::memmove(to.difference, from.difference, copy.width)
                                 : std::memset(to.difference, 0, copy.width);
  }
  Device::instance().late_stores.settle();
}

Status fill(void* start, std::size_t pitch, int value, std::size_t width, std::size_t height, void* stream) {
  return answer([&](Device& device) {
    if (width == 0 || height == 0) return;
    check(device, start, pitch, width, height, true);
    device.streams.submit(device.streams.find(stream), [=](const Stream&) {
      for (std::size_t row = 0; row < height; ++row) {
        const Stretch to = row_of(start, pitch, row, width);
        std::memset(to.data, value, width);
        if (to.difference != nullptr) std::memset(to.difference, 0, width);
      }
      Device::instance().late_stores.settle();
    });
  });
}

Status answer_copy(const Copy& request, std::optional<void*> stream) {
  return answer([&](Device& device) { copy(device, request, stream); });
}

}  // namespace

void copy(Device& device, const Copy& request, std::optional<void*> stream) {
  if (request.width == 0 || request.height == 0) return;
  using enum CopyKind;
  check(device, request.to, request.to_pitch, request.width, request.height,
        request.kind == host_to_device || request.kind == device_to_device);
  check(device, request.from, request.from_pitch, request.width, request.height,
        request.kind == device_to_host || request.kind == device_to_device);
  Stream& own = device.streams.find(stream.value_or(nullptr));
  // CUDA has finished with pageable memory when the call returns.
  const auto is_pageable = [&](const void* address) {
    return !own.capture && device.heap.type_at(address) == MemoryType::unregistered;
  };
  std::shared_ptr<std::vector<std::byte>> staged;
  if (const auto* const from = static_cast<const std::byte*>(request.from); stream && is_pageable(from))
    staged = std::make_shared<std::vector<std::byte>>(
        from, from + (request.height - 1) * request.from_pitch + request.width);
  Copy later = request;
  if (staged) later.from = staged->data();
  device.streams.submit(own, [later, staged](const Stream&) { copy_rows(later); });
  if (!stream || is_pageable(request.to)) device.streams.finish(own);
}

CUDA_API(cudaMemcpy)(void* to, const void* from, std::size_t bytes, CopyKind kind) {
  return answer_copy({to, bytes, from, bytes, bytes, 1, kind}, std::nullopt);
}
CUDA_API(cudaMemcpyAsync)(void* to, const void* from, std::size_t bytes, CopyKind kind, void* stream) {
  return answer_copy({to, bytes, from, bytes, bytes, 1, kind}, stream);
}
CUDA_API(cudaMemcpy2D)(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
                       std::size_t width, std::size_t height, CopyKind kind) {
  return answer_copy({to, to_pitch, from, from_pitch, width, height, kind}, std::nullopt);
}
CUDA_API(cudaMemcpy2DAsync)(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
                            std::size_t width, std::size_t height, CopyKind kind, void* stream) {
  return answer_copy({to, to_pitch, from, from_pitch, width, height, kind}, stream);
}

CUDA_API(cudaMemset)(void* start, int value, std::size_t bytes) {
  return fill(start, bytes, value, bytes, 1, nullptr);
}
CUDA_API(cudaMemsetAsync)(void* start, int value, std::size_t bytes, void* stream) {
  return fill(start, bytes, value, bytes, 1, stream);
}
CUDA_API(cudaMemset2D)(void* start, std::size_t pitch, int value, std::size_t width, std::size_t height) {
  return fill(start, pitch, value, width, height, nullptr);
}
CUDA_API(cudaMemset2DAsync)(void* start, std::size_t pitch, int value, std::size_t width, std::size_t height,
                            void* stream) {
  return fill(start, pitch, value, width, height, stream);
}

}  // namespace conformance::ptx
