// Says which part of a program has called driver/driver.cpp.
#include <fmt/core.h>

#include "ptx/cudart/api.hpp"
#include "ptx/device/emulation.hpp"

namespace conformance::ptx {
namespace {

std::string what_is_left_out(const HostStack::Description& caller) {
  if (!caller.library.empty())
    return fmt::format("{} of {} did not run, since that library holds only machine code. It is called by {}",
                       caller.callee, caller.library, caller.text);
  const bool is_runtime = caller.callee.starts_with("cuGet") || caller.callee == "cuDriverGetVersion";
  if (!is_runtime)
    return fmt::format("{} did not run, since the interpreter lacks the driver API. It is called by {}",
                       caller.callee, caller.text);
  return fmt::format(
      "nothing of {} ran on the GPU, since it has its own copy of CUDA's runtime, which is nvcc's default. "
      "Link "
      "it with -cudart shared (in CMake, CUDA_RUNTIME_LIBRARY Shared)",
      caller.nearest_file);
}

}  // namespace

CUDA_EXPORT int conformance_ptx_driver_is_called() {
  constexpr int no_device = 100;
  answer([](Device&) { emulation::note_left_out(what_is_left_out(HostStack::here()->describe())); });
  return no_device;
}

}  // namespace conformance::ptx
