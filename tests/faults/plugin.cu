#include <algorithm>
#include <cstdio>

#include "tests/faults/variant.cuh"
#include "variant_names.hpp"

using namespace variants;

const ConformancePlugin* conformance_plugin(const ConformanceHost* host) {
  // A misspelt control would otherwise run the plain kernel, and pass.
  if (chosen() != "plain"_v && std::ranges::count(variant_names, chosen_name()) == 0) {
    std::fprintf(stderr, "CONFORMANCE_VARIANT is \"%s\", which no test kernel knows\n",
                 std::string(chosen_name()).c_str());
    std::_Exit(2);
  }
  static ConformancePlugin plugin = describe_plugin(host, "variants", operators());
  if (chosen() == "future_abi"_v) plugin.abi_version = CONFORMANCE_ABI_VERSION + 1;
  if (chosen() == "aborts_on_load"_v) std::abort();
  return &plugin;
}
