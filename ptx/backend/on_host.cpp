// The runtime for Python. Its memory is the host's, which python/conformance/virtual_gpu/ shows as a GPU's.
#include <utility>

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

/// Calls `work` with only so many blocks at either end of each axis, or with none. Then it calls `tell` with
/// the check and the text of each finding, `tell_shortfall` for each tensor that the grid stops short of, and
/// `tell_upload` for each copy from the host. Returns whether the blocks that ran are independent of the
/// others.
CUDA_EXPORT bool conformance_ptx_sample(std::uint32_t ends, void (*work)(),
                                        void (*tell)(const char*, const char*),
                                        void (*tell_shortfall)(const char* line, bool writes,
                                                               std::uint64_t reached, std::uint64_t bytes),
                                        void (*tell_upload)(const void* contents, std::size_t bytes)) {
  Device& device = Device::instance();
  const Settings usual = device.settings;
  const auto on_refusal =
      std::exchange(device.on_refusal, [&](const Finding& own) { device.findings.add({own, 1}); });
  device.findings.take();
  device.have_blocks_communicated = false;
  device.settings.finds_global_races = true;
  device.settings.schedule = 0;
  device.settings.blocks_at_each_end = Dim3{ends, ends, ends};
  device.furthest_accesses.emplace();
  device.uploads.emplace();
  work();
  for (const std::vector<std::byte>& own : device.uploads->copies()) tell_upload(own.data(), own.size());
  device.uploads.reset();
  for (const auto& [line, writes, reached, bytes] : device.furthest_accesses->shortfalls())
    tell_shortfall(line.c_str(), writes, reached, bytes);
  device.furthest_accesses.reset();
  device.settings = usual;
  device.on_refusal = on_refusal;
  for (const Findings::Tally& tally : device.findings.take())
    tell(check_for(tally.first.kind), device.describe(tally.first).c_str());
  if (const std::optional<Finding> fault = std::exchange(device.failure, std::nullopt))
    tell(fault->kind == Finding::Kind::unsupported ? "interpreter" : check_for(fault->kind),
         device.describe(*fault).c_str());
  return !device.have_blocks_communicated;
}

}  // namespace conformance::ptx
