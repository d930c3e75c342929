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

const ConformancePlugin* builtin_ptx_plugin([[maybe_unused]] const ConformanceHost* host) {
#ifdef CONFORMANCE_HAS_CUDA
  return reinterpret_cast<decltype(&conformance_plugin)>(
      interpreter_symbol("builtin.so", "conformance_plugin"))(host);
#else
  throw std::runtime_error("this build had no nvcc, so its built-in kernels have no PTX");
#endif
}

}  // namespace conformance
