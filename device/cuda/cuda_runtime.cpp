#include <atomic>
#include <chrono>
#include <thread>

#include "device/cuda/comparisons.hpp"
#include "device/cuda/errors.hpp"
#include "device/cuda/graph_memory.hpp"
#include "device/cuda/kernel_watch.hpp"
#include "device/cuda/service_kernels.hpp"
#include "device/cuda/staging.hpp"
#include "device/cuda/stall.hpp"
#include "device/cuda/virtual_memory.hpp"
#include "device/host/host_pages.hpp"
#include "device/runtime/backends.hpp"
#include "device/runtime/gpu_presence.hpp"

namespace conformance::cuda {
namespace {

class CudaGraph final : public Graph {
 public:
  CudaGraph(cudaGraph_t graph, cudaStream_t stream) : graph_(graph), stream_(stream) {}
  CudaGraph(const CudaGraph&) = delete;
  CudaGraph& operator=(const CudaGraph&) = delete;
  ~CudaGraph() override {
    if (executable_ != nullptr) cudaGraphExecDestroy(executable_);
    cudaGraphDestroy(graph_);
  }

  std::size_t node_count() const override {
    std::size_t count = 0;
    check(cudaGraphGetNodes(graph_, nullptr, &count));
    return count;
  }

  void replay() override {
    if (executable_ == nullptr) check(cudaGraphInstantiate(&executable_, graph_, 0));
    check(cudaGraphLaunch(executable_, stream_));
  }

  std::set<std::uint64_t> allocations() const override { return allocations_of(graph_); }

 private:
  cudaGraph_t graph_;
  cudaGraphExec_t executable_ = nullptr;
  cudaStream_t stream_;
};

class CudaRuntime final : public TimedRuntime {
 public:
  explicit CudaRuntime(bool exact_allocations) : exact_allocations_(exact_allocations), virtual_memory_(0) {
    check(cudaGetDeviceProperties(&properties_, 0));
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    check(cudaEventCreate(&started_));
    check(cudaEventCreate(&stopped_));
    enqueue_empty(false, stream_);  // Fails now if the build has no code for this GPU.
  }

  std::string device_name() const override { return properties_.name; }
  std::string version() const override {
    int driver = 0;
    check(cudaDriverGetVersion(&driver));
    const auto text = [](int number) {
      return std::to_string(number / 1000) + "." + std::to_string(number % 1000 / 10);
    };
    return "CUDA " + text(CUDART_VERSION) + ", driver API " + text(driver);
  }
  int device_count() const override {
    int count = 0;
    check(cudaGetDeviceCount(&count));
    return count;
  }

  std::size_t memory_bytes() const override { return properties_.totalGlobalMem; }
  std::size_t granule(Memory memory) const override {
    if (memory != Memory::device) return host_page_bytes();
    return exact_allocations_ ? 1 : virtual_memory_.granule();
  }

  Region map(std::size_t bytes, Memory memory) override {
    if (memory == Memory::device && exact_allocations_) {
      void* address = nullptr;
      check(cudaMalloc(&address, bytes));
      return {static_cast<std::byte*>(address), bytes, memory};
    }
    if (memory == Memory::device) return virtual_memory_.map(bytes);
    const Region region = map_host_pages(bytes, memory);
    if (memory == Memory::mapped) {
      check(cudaHostRegister(region.base, bytes, cudaHostRegisterMapped));
      void* on_device = nullptr;
      check(cudaHostGetDevicePointer(&on_device, region.base, 0));
      if (on_device != region.base) throw OutOfMemory("this GPU cannot use host addresses for mapped memory");
    }
    return region;
  }

  void unmap(const Region& region) noexcept override {
    await_uploads();
    if (region.memory == Memory::mapped) cudaHostUnregister(region.base);
    if (region.memory != Memory::device) return unmap_host_pages(region);
    if (!exact_allocations_) return virtual_memory_.unmap(region);
    cudaFree(region.base);
  }

  void upload(std::byte* to, const std::byte* from, std::size_t bytes) override {
    await_uploads();
    staging_.upload(to, from, bytes);
  }
  void download(std::byte* to, const std::byte* from, std::size_t bytes) override {
    staging_.download(to, from, bytes);
  }

  // CUDA has taken pageable bytes by the time that it returns.
  void upload_in_order(std::byte* to, std::span<const std::byte> bytes) override {
    is_uploading_ = true;
    check(cudaMemcpyAsync(to, bytes.data(), bytes.size(), cudaMemcpyHostToDevice, stream_));
  }

  void write(std::span<const Span> spans) override { enqueue_writes(spans, stream_); }
  void write_slowly(std::span<const Span> spans) override { enqueue_slow_writes(spans, stream_); }
  bool starts_kernels_early() const override { return properties_.major >= 9; }

  void copy(std::span<const StridedCopy> copies) override { enqueue_strided_copies(copies, stream_); }

  Offsets compare(std::span<const Span> spans) override {
    return comparisons_.first_differences(spans, stream_);
  }

  bool fill_at_random(std::byte* to, std::int64_t count, const RandomFill& fill, std::uint64_t key) override {
    enqueue_random_fill(to, count, fill, key, stream_);
    check(cudaStreamSynchronize(stream_));
    return true;
  }

  std::optional<Differences> count_differences(const std::byte* a, const std::byte* b, DType dtype,
                                               std::int64_t count) override {
    return is_kernel_float(dtype) ? std::optional(comparisons_.count(a, b, dtype, count, stream_))
                                  : std::nullopt;
  }

  void* stream() override { return stream_; }
  void synchronize() override {
    check(cudaDeviceSynchronize());
    is_uploading_ = false;
  }

  bool with_stalled_stream(const std::function<void()>& enqueue,
                           std::chrono::microseconds patience) override {
    stall_.begin(stream_, patience);
    enqueue();
    const cudaError_t error = cudaStreamSynchronize(cudaStreamLegacy);
    const bool held = stall_.end();
    check(error);
    return held;
  }

  std::unique_ptr<Graph> capture(const std::function<void()>& enqueue) override {
    check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
    enqueue();
    cudaGraph_t graph = nullptr;
    if (const cudaError_t error = cudaStreamEndCapture(stream_, &graph); error != cudaSuccess) {
      cudaGetLastError();
      throw CaptureError(describe(error));
    }
    return std::make_unique<CudaGraph>(graph, stream_);
  }

  bool observe(const Region& /*region*/, const std::function<void()>& look,
               const std::function<void()>& work) override {
    const std::jthread poller([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) look();
    });
    work();
    return true;
  }

  std::set<std::string> watch_kernels(const std::string& plugin) override {
    return cuda::watch_kernels(plugin);
  }
  std::set<std::string> take_launched_kernels() override { return cuda::take_launched_kernels(); }
  void await_launch(const std::string& ignored) override { cuda::await_launch(ignored); }
  LaunchCounts count_launches() override { return cuda::count_launches(); }
  bool has_launched() override { return cuda::has_launched(); }

  double seconds_of(const std::function<void()>& enqueue) override {
    check(cudaEventRecord(started_, stream_));
    enqueue();
    check(cudaEventRecord(stopped_, stream_));
    check(cudaEventSynchronize(stopped_));
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, started_, stopped_));
    return milliseconds / 1e3;
  }

  std::size_t cache_bytes() const override { return static_cast<std::size_t>(properties_.l2CacheSize); }
  void enqueue_copy_kernel(std::byte* to, const std::byte* from, std::size_t bytes, int variant) override {
    enqueue_copy(to, from, bytes, variant, stream_);
  }
  void enqueue_empty_kernel(bool early_start) override { enqueue_empty(early_start, stream_); }

 private:
  /// A case that is skipped gives its memory back with no wait. A fault stays, for the next check to report.
  void await_uploads() noexcept {
    if (is_uploading_) cudaStreamSynchronize(stream_);
  }

  // Streams, events and small buffers live until the process ends, as the context does.
  bool exact_allocations_;
  VirtualMemory virtual_memory_;
  Staging staging_;
  Comparisons comparisons_;
  Stall stall_;
  cudaDeviceProp properties_{};
  cudaStream_t stream_ = nullptr;
  cudaEvent_t started_ = nullptr;
  cudaEvent_t stopped_ = nullptr;
  std::atomic<bool> is_uploading_ = false;
};

}  // namespace

void throw_pending_fault() { check(cudaDeviceSynchronize()); }

}  // namespace conformance::cuda

std::unique_ptr<conformance::Runtime> conformance::start_cuda_runtime(bool exact_allocations) {
  const cudaError_t error = cudaSetDevice(0);
  int driver = 0;
  cudaDriverGetVersion(&driver);
  const bool none_offered = error == cudaErrorNoDevice || error == cudaErrorStubLibrary || driver == 0;
  if (error != cudaSuccess && none_offered && !has_nvidia_gpu()) throw NoGpu(cuda::describe(error));
  try {
    cuda::check(error);
    return std::make_unique<cuda::CudaRuntime>(exact_allocations);
  } catch (const std::runtime_error& cause) {
    throw std::runtime_error(std::string("this machine's NVIDIA GPU cannot be used: ") + cause.what() +
                             ". To test without it, give --backend emulator");
  }
}
