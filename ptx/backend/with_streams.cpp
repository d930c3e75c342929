// The runtime for plugins that nvcc has built.
#include <algorithm>

#include "device/host/host_runtime.hpp"
#include "ptx/backend/interpreted.hpp"

namespace conformance::ptx {
namespace {

class CapturedGraph final : public Graph {
 public:
  CapturedGraph(TaskGraph graph, Stream& stream) : graph_(std::move(graph)), stream_(stream) {}

  std::size_t node_count() const override { return graph_.nodes.size(); }
  void replay() override { Device::instance().streams.launch(graph_, stream_); }

 private:
  TaskGraph graph_;
  Stream& stream_;
};

class StreamRuntime final : public Interpreted<HostMemoryRuntime> {
 public:
  StreamRuntime() : Interpreted(false) { stream_.is_held = true; }

  std::string why_unfit() const override {
    if (device_.programs.empty())
      return "none of its kernels has reached the PTX interpreter. If it has been stripped, keep its "
             "symbols, or link it with -cudart shared (in CMake, CUDA_RUNTIME_LIBRARY Shared)";
    const auto has_ptx = [](const Program& program) { return program.architecture() != 0; };
    return std::ranges::any_of(device_.programs, has_ptx) ? "" : device_.programs.front().obstacle();
  }

  void write(std::span<const Span> spans) override {
    if (spans.empty()) return;
    submit([copy = std::vector(spans.begin(), spans.end())] {
      for (const Span& span : copy) write_on_host(span);
    });
  }
  void write_slowly(std::span<const Span> spans) override {
    submit([this, copy = std::vector(spans.begin(), spans.end())] { device_.late_stores.watch(copy); });
    write(spans);
  }
  bool starts_kernels_early() const override { return device_.architecture().number >= 90; }
  void copy(std::span<const StridedCopy> copies) override {
    submit([own = std::vector(copies.begin(), copies.end())] { std::ranges::for_each(own, copy_on_host); });
  }

  void* stream() override { return &stream_; }
  void synchronize() override {
    const std::scoped_lock lock(device_.mutex);
    device_.streams.finish_all();
    device_.late_stores.watch({});
    detectors_.throw_if_failed();
  }
  void let_run() override { synchronize(); }

  // The stream is stalled until something waits for it.
  bool with_stalled_stream(const std::function<void()>& enqueue,
                           std::chrono::microseconds /*patience*/) override {
    stream_.was_awaited = false;
    enqueue();
    return !stream_.was_awaited;
  }

  std::unique_ptr<Graph> capture(const std::function<void()>& enqueue) override {
    synchronize();
    device_.streams.begin_capture(stream_, CaptureMode::global);
    enqueue();
    try {
      return std::make_unique<CapturedGraph>(device_.streams.end_capture(stream_), stream_);
    } catch (const ApiError& error) {
      throw CaptureError(words_for(error.status).second);
    }
  }

  bool observe(const Region& region, const std::function<void()>& look,
               const std::function<void()>& work) override {
    Area& area = *device_.memory.allocation_at(reinterpret_cast<std::uint64_t>(region.base));
    const std::shared_ptr<void> undo(nullptr, [&, threads = device_.settings.threads](void*) {
      area.observer = nullptr;
      device_.settings.threads = threads;
    });
    area.observer = &look;
    device_.settings.threads = 1;
    work();
    return true;
  }

  void run_without_access_to(std::span<const Region> regions,
                             const std::function<void()>& host_code) override {
    const std::shared_ptr<void> undo(nullptr, [this](void*) { device_.close_to_host({}); });
    device_.close_to_host(regions);
    host_code();
  }

  std::set<std::string> watch_kernels(const std::string& /*plugin*/) override {
    std::set<std::string> symbols;
    for (const Entry& entry : device_.entries) symbols.insert(entry.symbol);
    return symbols;
  }
  std::set<std::string> take_launched_kernels() override {
    std::set<std::string> symbols;
    for (Entry& entry : device_.entries) {
      if (std::exchange(entry.was_launched, false)) symbols.insert(entry.symbol);
    }
    return symbols;
  }

 private:
  void submit(std::function<void()> work) {
    const std::scoped_lock lock(device_.mutex);
    try {
      device_.streams.submit(stream_, {.work = [work = std::move(work)](const Stream&) { work(); }});
    } catch (const ApiError&) {
      return;  // The capture is spoilt, and its end will say so.
    }
  }

  Stream& stream_ = device_.streams.create(false);
};

}  // namespace

extern "C" [[gnu::visibility("default")]] Runtime* conformance_ptx_with_streams() {
  return new StreamRuntime;
}

}  // namespace conformance::ptx
