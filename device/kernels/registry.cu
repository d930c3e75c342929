#include "device/kernels/registry.cuh"

#include "device/runtime/backends.hpp"

namespace conformance {

std::vector<const ConformanceOperator*>& CONFORMANCE_BUILD::builtin_operators() {
  static std::vector<const ConformanceOperator*> operators;
  return operators;
}

#ifdef __CUDACC__
const ConformancePlugin* builtin_cuda_plugin(const ConformanceHost* host) {
#else
const ConformancePlugin* builtin_emulator_plugin(const ConformanceHost* host) {
#endif
  static const ConformancePlugin plugin = describe_plugin(host, "builtin", builtin_operators());
  return &plugin;
}

}  // namespace conformance
