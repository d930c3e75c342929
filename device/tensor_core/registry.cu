#include "device/tensor_core/registry.cuh"

#include "device/runtime/backends.hpp"

namespace conformance {

std::vector<const ConformanceOperator*>& CONFORMANCE_BUILD::tensor_core::operators() {
  static std::vector<const ConformanceOperator*> listed;
  return listed;
}

std::size_t CONFORMANCE_BUILD::tensor_core::shared_memory_limit() {
  int bytes = 0;
#ifdef __CUDACC__
  int device = 0;
  int major = 0;
  throw_on_error(cudaGetDevice(&device));
  throw_on_error(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
  // Earlier GPUs have none of these kernels.
  if (major >= 8)
    throw_on_error(cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
#endif
  return static_cast<std::size_t>(bytes);
}

const ConformancePlugin* tensor_core_cuda_plugin(const ConformanceHost* host) {
  static const ConformancePlugin plugin = describe_plugin(host, "tensor_core", tensor_core::operators());
  return &plugin;
}

}  // namespace conformance
