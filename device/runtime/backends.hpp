// The table of backends. The harness asks a row what it can do, and never looks at its name.
#pragma once

#include <conformance/plugin.h>
#include <string_view>

#include "device/runtime/runtime.hpp"

namespace conformance {

struct Backend {
  enum class Hardware : std::uint8_t {
    /// It works while the host does something else, and is fast enough for huge cases and for timing.
    gpu,
    emulated,
    /// The implementation is ordinary host code, with no streams or graphs.
    cpu,
  };

  using Entry = const ConformancePlugin* (*)(const ConformanceHost* host);

  std::string_view name;
  /// The CONFORMANCE_TARGET_ of the plugins that it runs.
  std::uint32_t target;
  Hardware hardware;
  /// With `exact_allocations`, regions have their exact size and no guard pages, which compute-sanitizer
  /// needs to see their edges. Throws NoGpu.
  std::unique_ptr<Runtime> (*start)(bool exact_allocations);
  /// The bundled implementations. Each is null if this backend does not have it.
  Entry builtin = nullptr;
  Entry tensor_core = nullptr;
  /// Whether `--backend auto` may take it.
  bool is_automatic = true;
  /// Must come before a plugin is loaded.
  void (*prepare)() = nullptr;

  bool is_gpu() const { return hardware == Hardware::gpu; }
  bool has_streams() const { return hardware != Hardware::cpu; }
};

/// In the order in which `--backend auto` tries them. One name may have a row for each of several targets.
std::span<const Backend> all_backends();
std::vector<std::string> backend_names();
/// Null for any other name, "auto" included.
const Backend* find_backend(std::string_view name);

/// What a plugin is given when it is loaded.
const ConformanceHost* plugin_host();

// Each backend's folder defines its own of these.
std::unique_ptr<Runtime> start_cuda_runtime(bool exact_allocations);
std::unique_ptr<Runtime> start_emulator_runtime(bool exact_allocations);
std::unique_ptr<Runtime> start_host_runtime(bool exact_allocations);
std::unique_ptr<Runtime> start_ptx_runtime(bool exact_allocations);
std::unique_ptr<Runtime> start_ptx_host_runtime(bool exact_allocations);
void stand_in_for_cuda();
const ConformancePlugin* builtin_ptx_plugin(const ConformanceHost* host);
const ConformancePlugin* builtin_cuda_plugin(const ConformanceHost* host);
const ConformancePlugin* builtin_emulator_plugin(const ConformanceHost* host);
const ConformancePlugin* tensor_core_cuda_plugin(const ConformanceHost* host);
const ConformancePlugin* tensor_core_ptx_plugin(const ConformanceHost* host);

}  // namespace conformance
