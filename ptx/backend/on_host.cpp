// The runtime for Python, whose tensors are the host's. python/conformance/virtual_gpu/ launches on it.
#include "device/host/host_runtime.hpp"
#include "ptx/backend/interpreted.hpp"
#include "ptx/cudart/api.hpp"

namespace conformance::ptx {
namespace {

class RuntimeOnHost final : public Interpreted<HostRuntime> {
 public:
  RuntimeOnHost() : Interpreted(true) { device_.finds_stream_races = false; }

  void synchronize() override {
    detectors_.throw_if_failed();
    HostRuntime::synchronize();
  }
};

std::vector<void*> lent;

}  // namespace

CUDA_EXPORT Runtime* conformance_ptx_on_host() { return new RuntimeOnHost; }

/// Lets kernels reach a tensor that the harness does not know of.
CUDA_EXPORT Status conformance_ptx_lend(void* start, std::size_t bytes, const char* name) {
  return answer([&](Device& device) {
    if (bytes == 0 || device.heap.type_at(start) != MemoryType::unregistered) return;
    device.heap.adopt(start, bytes, MemoryType::managed, Source::runtime, name).is_scratch = true;
    lent.push_back(start);
  });
}

CUDA_EXPORT Status conformance_ptx_take_back() {
  return answer([](Device& device) {
    for (void* start : std::exchange(lent, {})) device.heap.free(start);
  });
}

/// For later launches: only so many blocks are to run at either end of each axis. Zeros let all run again.
CUDA_EXPORT Status conformance_ptx_run_ends(std::uint32_t x, std::uint32_t y, std::uint32_t z) {
  Device::instance().settings.blocks_at_each_end = x > 0 ? std::optional(Dim3{x, y, z}) : std::nullopt;
  return Status::success;
}

/// Empty unless the device has failed.
CUDA_EXPORT const char* conformance_ptx_failure() {
  static std::string text;
  const Device& device = Device::instance();
  return (text = device.failure ? device.describe(*device.failure) : "").c_str();
}

}  // namespace conformance::ptx
