#include <algorithm>
#include <cstdio>

#include "tests/faults/between_calls.cuh"
#include "variant_names.hpp"

using namespace variants;

const ConformancePlugin* conformance_plugin(const ConformanceHost* host) {
  // A misspelt control would otherwise run the plain kernel, and pass.
  if (chosen() != "plain"_v && std::ranges::count(variant_names, chosen_name()) == 0) {
    std::fprintf(stderr, "CONFORMANCE_VARIANT is \"%s\", which no test kernel knows\n",
                 std::string(chosen_name()).c_str());
    std::_Exit(2);
  }
  std::ranges::for_each(operators(), [](ConformanceOperator* op) { wrap_run(*op); });
  static const std::vector<const ConformanceOperator*> listed(operators().begin(), operators().end());
  static ConformancePlugin plugin = describe_plugin(host, "variants", listed);
  if (chosen() == "future_abi"_v) plugin.abi_version = CONFORMANCE_ABI_VERSION + 1;
  if (chosen() == "aborts_on_load"_v) std::abort();
  return &plugin;
}
