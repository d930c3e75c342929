// What the backends that live in host memory have in common.
#pragma once

#include <cstring>

#include "device/host_pages.hpp"
#include "device/runtime.hpp"

namespace conformance {

class HostMemoryRuntime : public Runtime {
 public:
  std::size_t granule(Memory /*memory*/) const override { return host_page_bytes(); }
  Region map(std::size_t bytes, Memory memory) override { return map_host_pages(bytes, memory); }
  void unmap(const Region& region) noexcept override { unmap_host_pages(region); }

  void upload(std::byte* to, const std::byte* from, std::size_t bytes) override {
    std::memcpy(to, from, bytes);
  }
  void download(std::byte* to, const std::byte* from, std::size_t bytes) override {
    std::memcpy(to, from, bytes);
  }

  // The emulator's stream is always stalled, and the CPU has none.
  bool with_stalled_stream(const std::function<void()>& enqueue,
                           std::chrono::microseconds /*patience*/) override {
    enqueue();
    return true;
  }

  Offsets compare(std::span<const Span> spans) override {
    synchronize();
    Offsets offsets;
    for (const Span& span : spans) offsets.push_back(compare_on_host(span));
    return offsets;
  }
};

}  // namespace conformance
