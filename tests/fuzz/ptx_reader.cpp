// Any text is either refused with a message, or gives kernels that are ready to run.
#include "ptx/execute/linker.hpp"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace conformance::ptx;
  try {
    const Module module = parse_module({data, size});
    const std::vector<std::uint64_t> addresses(module.variables.size());
    for (const auto& [name, function] : module.functions) {
      if (function.is_kernel) lines_of(*link(module, function, addresses, Rounding::plain));
    }
  } catch (const ReadError&) {
    return 0;
  }
  return 0;
}
