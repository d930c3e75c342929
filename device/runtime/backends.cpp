#include "device/runtime/backends.hpp"

#include <algorithm>
#include <array>

namespace conformance {

#ifndef CONFORMANCE_HAS_CUDA
std::unique_ptr<Runtime> start_cuda_runtime(bool /*exact_allocations*/) {
  throw NoGpu("this build has no CUDA backend");
}
const ConformancePlugin* builtin_cuda_plugin(const ConformanceHost* /*host*/) { return nullptr; }
const ConformancePlugin* tensor_core_cuda_plugin(const ConformanceHost* /*host*/) { return nullptr; }
#endif

std::span<const Backend> all_backends() {
  using enum Backend::Hardware;
  static constexpr auto table = std::to_array<Backend>({
      {"cuda", CONFORMANCE_TARGET_CUDA, gpu, start_cuda_runtime, builtin_cuda_plugin,
       tensor_core_cuda_plugin},
      {"emulator", CONFORMANCE_TARGET_EMULATOR, emulated, start_emulator_runtime, builtin_emulator_plugin},
      {"cpu", CONFORMANCE_TARGET_CPU, cpu, start_host_runtime},
      {"ptx", CONFORMANCE_TARGET_CUDA, emulated, start_ptx_runtime, builtin_ptx_plugin,
       tensor_core_ptx_plugin, false, stand_in_for_cuda},
      {"ptx", CONFORMANCE_TARGET_CPU, cpu, start_ptx_host_runtime, nullptr, nullptr, false},
  });
  return table;
}

std::vector<std::string> backend_names() {
  std::vector<std::string> names;
  for (const Backend& backend : all_backends()) {
    if (find_backend(backend.name) == &backend) names.emplace_back(backend.name);
  }
  return names;
}

const Backend* find_backend(std::string_view name) {
  const auto found = std::ranges::find(all_backends(), name, &Backend::name);
  return found == all_backends().end() ? nullptr : &*found;
}

}  // namespace conformance
