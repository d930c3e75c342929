#include "tests/faults/variant.cuh"

using namespace variants;

const ConformancePlugin* conformance_plugin(const ConformanceHost* host) {
  static ConformancePlugin plugin = describe_plugin(host, "variants", operators());
  if (chosen() == "future_abi"_v) plugin.abi_version = CONFORMANCE_ABI_VERSION + 1;
  if (chosen() == "aborts_on_load"_v) std::abort();
  return &plugin;
}
