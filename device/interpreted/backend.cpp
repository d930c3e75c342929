// The rows of the backend `ptx`. Their runtimes are in ptx/backend/.
#include <dlfcn.h>

#include "device/interpreted/library.hpp"
#include "device/runtime/backends.hpp"

namespace conformance {
namespace {

std::unique_ptr<Runtime> start(const char* name) {
  return std::unique_ptr<Runtime>(
      reinterpret_cast<Runtime* (*)()>(interpreter_symbol("libconformance-ptx.so", name))());
}

Backend::Entry bundled_entry([[maybe_unused]] const char* name) {
#ifdef CONFORMANCE_HAS_CUDA
  return reinterpret_cast<Backend::Entry>(interpreter_symbol("builtin.so", name));
#else
  throw std::runtime_error("this build had no nvcc, so its bundled kernels have no PTX");
#endif
}

}  // namespace

// A plugin that asks for a runtime of the same name is then given these.
void stand_in_for_cuda() {
  for (const std::filesystem::path& file : stand_in_runtimes()) {
    if (dlopen(file.c_str(), RTLD_NOW | RTLD_GLOBAL) == nullptr) throw std::runtime_error(dlerror());
  }
}

std::unique_ptr<Runtime> start_ptx_runtime(bool /*exact_allocations*/) {
  return start("conformance_ptx_with_streams");
}
std::unique_ptr<Runtime> start_ptx_host_runtime(bool /*exact_allocations*/) {
  return start("conformance_ptx_on_host");
}

const ConformancePlugin* builtin_ptx_plugin(const ConformanceHost* host) {
  return bundled_entry("conformance_plugin")(host);
}
const ConformancePlugin* tensor_core_ptx_plugin(const ConformanceHost* host) {
  return bundled_entry("conformance_tensor_core_plugin")(host);
}

}  // namespace conformance
