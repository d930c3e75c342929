// Help for kernels that start while their predecessor is ending.
#pragma once

#include <algorithm>
#include <conformance/kernel.cuh>

namespace conformance::inline CONFORMANCE_BUILD {

/// A hint that changes no result and cannot fault. Before `await_predecessor` it also fetches the kernel's
/// parameters and the pages' translations while the predecessor is still running.
template <class... T>
__device__ __forceinline__ void prefetch([[maybe_unused]] const T*... addresses) {
#ifdef __CUDA_ARCH__
  ([&] { asm volatile("prefetch.global.L2 [%0];" ::"l"(addresses)); }(), ...);
#endif
}

/// In place of `await_predecessor`. The successor then starts later, but may at once read what this kernel's
/// own predecessor wrote.
__device__ __forceinline__ void await_predecessor_for_successor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#else
  await_predecessor();
#endif
}

/// What a block may ask for, with room left for its static arrays.
inline std::size_t dynamic_shared_limit() {
  int bytes = 96 << 10;  // The emulator stands for a small GPU.
#ifdef __CUDACC__
  int device = 0;
  throw_on_error(cudaGetDevice(&device));
  throw_on_error(cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
#endif
  return static_cast<std::size_t>(bytes) - 2048;
}

/// At least `needed` bytes of shared memory, and enough that only `blocks` blocks fit on a multiprocessor.
/// Blocks that start early would otherwise crowd onto those that fall idle first.
inline std::size_t spreading_shared_bytes(std::size_t needed, [[maybe_unused]] int blocks) {
#ifdef __CUDACC__
  int device = 0;
  int available = 0;
  throw_on_error(cudaGetDevice(&device));
  throw_on_error(cudaDeviceGetAttribute(&available, cudaDevAttrMaxSharedMemoryPerMultiprocessor, device));
  needed = std::max(needed, static_cast<std::size_t>(available / (blocks + 1)));
#endif
  return needed;
}

}  // namespace conformance::inline CONFORMANCE_BUILD
