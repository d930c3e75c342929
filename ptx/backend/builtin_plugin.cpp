// The bundled kernels as nvcc made them, linked to the stand-in runtime.
#include "device/runtime/backends.hpp"

extern "C" [[gnu::visibility("default")]] const ConformancePlugin* conformance_plugin(
    const ConformanceHost* host) {
  return conformance::builtin_cuda_plugin(host);
}

extern "C" [[gnu::visibility("default")]] const ConformancePlugin* conformance_tensor_core_plugin(
    const ConformanceHost* host) {
  return conformance::tensor_core_cuda_plugin(host);
}
