#include <algorithm>
#include <cstring>
#include <utility>

#include "device/emulator/address_space.hpp"
#include "device/emulator/schedule.hpp"
#include "device/emulator/services.hpp"
#include "device/emulator/store_watch.hpp"
#include "device/host/host_runtime.hpp"
#include "device/host/loaded_library.hpp"
#include "device/runtime/backends.hpp"

namespace conformance::emulator {
namespace {

class RecordedGraph final : public Graph {
 public:
  explicit RecordedGraph(Work work) : work_(std::move(work)) {}

  std::size_t node_count() const override { return work_.size(); }
  void replay() override {
    Work& pending = Stream::instance().pending;
    pending.insert(pending.end(), work_.begin(), work_.end());
  }

 private:
  Work work_;
};

class EmulatorRuntime final : public HostMemoryRuntime {
 public:
  EmulatorRuntime() { catch_kernel_faults(); }

  std::string device_name() const override { return "CPU emulator (no GPU)"; }
  std::string version() const override { return CONFORMANCE_VERSION; }

  Region map(std::size_t bytes, Memory memory) override {
    const Region region = map_host_pages(bytes, memory);
    space_.add(region);
    return region;
  }
  void unmap(const Region& region) noexcept override {
    space_.remove(region);
    unmap_host_pages(region);
  }

  void run_without_access_to(std::span<const Region> regions,
                             const std::function<void()>& host_code) override {
    const ClosedToHost closed(regions);
    host_code();
    if (const void* address = std::exchange(stream_.touched_by_host, nullptr)) {
      throw DeviceFault(DeviceFault::Kind::address_space, "host code touches device memory",
                        reinterpret_cast<std::uintptr_t>(address));
    }
  }

  void write(std::span<const Span> spans) override {
    stream_.pending.emplace_back([copy = std::vector(spans.begin(), spans.end())] {
      for (const Span& span : copy) write_on_host(span);
    });
  }

  void write_slowly(std::span<const Span> spans) override {
    stream_.pending.emplace_back(
        [this, copy = std::vector(spans.begin(), spans.end())] { stream_.late_stores.watch(copy); });
    write(spans);
  }
  bool starts_kernels_early() const override { return true; }

  void copy(std::span<const StridedCopy> copies) override {
    stream_.pending.emplace_back(
        [own = std::vector(copies.begin(), copies.end())] { std::ranges::for_each(own, copy_on_host); });
  }

  void* stream() override { return &stream_; }

  void synchronize() override {
    stream_.sides.join_all(stream_.pending);
    const Work pending = std::exchange(stream_.pending, {});
    if (const auto fault = std::exchange(stream_.fault, std::nullopt)) throw DeviceFault(*fault);
    for (const auto& work : pending) work();
    stream_.late_stores.watch({});
  }

  // The stream is stalled until something waits for it.
  bool with_stalled_stream(const std::function<void()>& enqueue,
                           std::chrono::microseconds /*patience*/) override {
    stream_.awaited = false;
    enqueue();
    return !stream_.awaited;
  }

  std::unique_ptr<Graph> capture(const std::function<void()>& enqueue) override {
    synchronize();
    stream_.capturing = true;
    enqueue();
    stream_.capturing = false;
    Work work = std::exchange(stream_.pending, {});
    if (stream_.sides.join_all(work)) throw CaptureError("work on another stream was not joined");
    return std::make_unique<RecordedGraph>(std::move(work));
  }

  bool observe(const Region& region, const std::function<void()>& look,
               const std::function<void()>& work) override {
    if (!StoreWatch::is_possible) return false;
    const StoreWatch watch(region, look);
    work();
    return true;
  }
  void let_run() override { synchronize(); }

  std::set<std::string> watch_kernels(const std::string& plugin) override {
    // What __global__ starts a function with: lea 0(%rsp), %rsp.
    constexpr std::string_view mark("\x48\x8D\xA4\x24\0\0\0\0", 8);
    std::set<std::string> symbols;
    for (const auto& [code, symbol] : LoadedLibrary(plugin).functions()) {
      if (std::memcmp(code, mark.data(), mark.size()) == 0) symbols.insert(kernels_[code] = symbol);
    }
    return symbols;
  }
  std::set<std::string> take_launched_kernels() override {
    std::set<std::string> symbols;
    for (const void* kernel : std::exchange(stream_.launched_kernels, {})) {
      if (kernels_.contains(kernel)) symbols.insert(kernels_.at(kernel));
    }
    return symbols;
  }

  int schedule_count() const override { return emulator::schedule_count; }
  void set_conditions(const LaunchConditions& conditions) override { stream_.conditions = conditions; }

 private:
  Stream& stream_ = Stream::instance();
  AddressSpace& space_ = AddressSpace::instance();
  std::map<const void*, std::string> kernels_;
};

}  // namespace
}  // namespace conformance::emulator

std::unique_ptr<conformance::Runtime> conformance::start_emulator_runtime(bool /*exact_allocations*/) {
  return std::make_unique<emulator::EmulatorRuntime>();
}

const ConformanceHost* conformance::plugin_host() {
  static const ConformanceHost host{CONFORMANCE_ABI_VERSION, sizeof(ConformanceHost), &emulator::services()};
  return &host;
}
