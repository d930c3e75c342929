// What the backends that live in host memory have in common.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "device/host/host_pages.hpp"
#include "device/runtime/runtime.hpp"

namespace conformance {

class HostMemoryRuntime : public Runtime {
 public:
  std::size_t memory_bytes() const override {
    return static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * host_page_bytes();
  }
  std::size_t granule(Memory /*memory*/) const override { return host_page_bytes(); }
  Region map(std::size_t bytes, Memory memory) override { return map_host_pages(bytes, memory); }
  void unmap(const Region& region) noexcept override { unmap_host_pages(region); }

  void upload(std::byte* to, const std::byte* from, std::size_t bytes) override {
    std::memcpy(to, from, bytes);
  }
  void download(std::byte* to, const std::byte* from, std::size_t bytes) override {
    std::memcpy(to, from, bytes);
  }

  Offsets compare(std::span<const Span> spans) override {
    synchronize();
    Offsets offsets;
    for (const Span& span : spans) offsets.push_back(compare_on_host(span));
    return offsets;
  }
};

/// For an implementation that is ordinary host code.
class HostRuntime : public HostMemoryRuntime {
 public:
  HostRuntime();

  std::string device_name() const override { return "the CPU (no GPU)"; }
  std::string version() const override { return "host memory"; }

  Region map(std::size_t bytes, Memory memory) override;
  void unmap(const Region& region) noexcept override;

  void write(std::span<const Span> spans) override {
    for (const Span& span : spans) write_on_host(span);
  }
  void copy(std::span<const StridedCopy> copies) override { std::ranges::for_each(copies, copy_on_host); }

  void synchronize() override;
  void* stream() override { return nullptr; }

  bool with_stalled_stream(const std::function<void()>& enqueue,
                           std::chrono::microseconds /*patience*/) override {
    enqueue();
    return false;
  }
  std::unique_ptr<Graph> capture(const std::function<void()>& /*enqueue*/) override {
    throw CaptureError("the CPU has no graphs");
  }
  bool observe(const Region& /*region*/, const std::function<void()>& /*look*/,
               const std::function<void()>& /*work*/) override {
    return false;
  }
};

}  // namespace conformance
