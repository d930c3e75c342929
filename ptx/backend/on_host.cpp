// The runtime for Python. Its memory is the host's, which python/conformance/virtual_gpu/ shows as a GPU's.
#include "device/host/host_runtime.hpp"
#include "ptx/backend/interpreted.hpp"
#include "ptx/cudart/api.hpp"

namespace conformance::ptx {
namespace {

class RuntimeOnHost final : public Interpreted<HostRuntime> {
 public:
  RuntimeOnHost() : Interpreted(true) {}

  void synchronize() override {
    const std::scoped_lock lock(device_.mutex);
    device_.streams.finish_all();
    detectors_.throw_if_failed();
    HostRuntime::synchronize();
  }
};

}  // namespace

CUDA_EXPORT Runtime* conformance_ptx_on_host() { return new RuntimeOnHost; }

/// Makes the host's pages the device's, until it is called with no bytes.
CUDA_EXPORT Status conformance_ptx_adopt(void* start, std::size_t bytes) {
  return answer([&](Device& device) {
    if (bytes == 0) return device.free(start);
    device.heap.adopt(start, bytes, MemoryType::device, Source::runtime, "a huge tensor").is_scratch = true;
  });
}

/// For later launches: only so many blocks are to run at either end of each axis. Zeros let all run again.
CUDA_EXPORT Status conformance_ptx_run_ends(std::uint32_t x, std::uint32_t y, std::uint32_t z) {
  Device::instance().settings.blocks_at_each_end = x > 0 ? std::optional(Dim3{x, y, z}) : std::nullopt;
  return Status::success;
}

}  // namespace conformance::ptx
