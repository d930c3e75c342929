// Part of kernel.cuh, included once dim3 is known.
#pragma once

#include <cstddef>

namespace conformance::inline CONFORMANCE_BUILD {

struct LaunchShape {
  dim3 grid;
  dim3 block;
  void* stream = nullptr;
  std::size_t shared_bytes = 0;
  /// Lets the kernel start while its predecessor in the stream is ending, on GPUs that can. The kernel must
  /// then call `await_predecessor()` before it touches global memory.
  bool early_start = false;
};

}  // namespace conformance::inline CONFORMANCE_BUILD
