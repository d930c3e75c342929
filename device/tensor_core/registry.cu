#include "device/tensor_core/registry.cuh"

#include "device/kernels/overlap.cuh"
#include "device/runtime/backends.hpp"

namespace conformance {

std::vector<const ConformanceOperator*>& CONFORMANCE_BUILD::tensor_core::operators() {
  static std::vector<const ConformanceOperator*> listed;
  return listed;
}

std::size_t CONFORMANCE_BUILD::tensor_core::shared_memory_limit() {
  int major = 0;
#ifdef __CUDACC__
  int device = 0;
  throw_on_error(cudaGetDevice(&device));
  throw_on_error(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
#endif
  // Earlier GPUs have none of these kernels.
  return major >= 8 ? dynamic_shared_limit() : 0;
}

const ConformancePlugin* tensor_core_cuda_plugin(const ConformanceHost* host) {
  static const ConformancePlugin plugin = describe_plugin(host, "tensor_core", tensor_core::operators());
  return &plugin;
}

}  // namespace conformance
