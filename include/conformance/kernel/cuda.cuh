// The CUDA side of kernel.cuh.
#pragma once

#include <conformance/plugin.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <conformance/kernel/launch_shape.hpp>
#include <cstdint>
#include <stdexcept>
#include <string>

/// A block's static shared array.
#define CONFORMANCE_SHARED(type, name, count) __shared__ type name[count]

namespace conformance::inline cuda_build {

inline std::uint32_t attach_to(const ConformanceHost&) { return CONFORMANCE_TARGET_CUDA; }

inline void throw_on_error(cudaError_t error) {
  if (error == cudaSuccess) return;
  cudaGetLastError();
  throw std::runtime_error(std::string(cudaGetErrorName(error)) + ": " + cudaGetErrorString(error));
}

inline int multiprocessor_count() {
  int device = 0;
  int count = 0;
  throw_on_error(cudaGetDevice(&device));
  throw_on_error(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device));
  return count;
}

/// Launches `kernel`, or throws what CUDA says.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), const LaunchShape& shape, Arguments... arguments) {
  cudaLaunchConfig_t config{shape.grid, shape.block, shape.shared_bytes,
                            static_cast<cudaStream_t>(shape.stream)};
  // Asking costs as much as a small launch, so it is done only where the answer matters.
  cudaFuncAttributes compiled{};
  if (shape.early_start || shape.shared_bytes > 0) throw_on_error(cudaFuncGetAttributes(&compiled, kernel));
  if (shape.shared_bytes > static_cast<std::size_t>(compiled.maxDynamicSharedSizeBytes)) {
    throw_on_error(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                        static_cast<int>(shape.shared_bytes)));
  }
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  config.attrs = &early;
  // Code compiled for an older architecture has no wait in it, even when it runs on a newer GPU.
  config.numAttrs = shape.early_start && compiled.ptxVersion >= 90 ? 1 : 0;
  throw_on_error(cudaLaunchKernelEx(&config, kernel, arguments...));
}

inline void memset_async(void* address, int byte, std::size_t bytes, void* stream) {
  throw_on_error(cudaMemsetAsync(address, byte, bytes, static_cast<cudaStream_t>(stream)));
}

/// Waits for the stream, then copies to the host. Returns false, having done neither, during a capture.
inline bool read_back(void* to, const void* from, std::size_t bytes, void* stream) {
  auto* const own = static_cast<cudaStream_t>(stream);
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  throw_on_error(cudaStreamIsCapturing(own, &capture));
  if (capture != cudaStreamCaptureStatusNone) return false;
  throw_on_error(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, own));
  throw_on_error(cudaStreamSynchronize(own));
  return true;
}

/// One that is not ordered against any other, and lives as long as the process.
inline void* create_stream() {
  cudaStream_t stream = nullptr;
  throw_on_error(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

/// Later work on `waiter` follows all that is on `awaited` so far.
inline void wait_for_stream(void* waiter, void* awaited) {
  cudaEvent_t event = nullptr;
  throw_on_error(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  throw_on_error(cudaEventRecord(event, static_cast<cudaStream_t>(awaited)));
  throw_on_error(cudaStreamWaitEvent(static_cast<cudaStream_t>(waiter), event));
  throw_on_error(cudaEventDestroy(event));
}

inline void* device_allocate(std::size_t bytes) {
  void* address = nullptr;
  throw_on_error(cudaMalloc(&address, bytes));
  return address;
}

/// Waits for the device.
inline void device_free(void* address) { throw_on_error(cudaFree(address)); }

/// See `LaunchShape::early_start`. Arguments are addresses worth computing before the wait rather than after.
template <class... T>
__device__ __forceinline__ void await_predecessor([[maybe_unused]] const T*... addresses) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
  ([&] { asm volatile("" ::"l"(addresses)); }(), ...);
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

template <class T>
__device__ __forceinline__ T* dynamic_shared() {
  extern __shared__ __align__(16) unsigned char conformance_dynamic_shared[];
  return reinterpret_cast<T*>(conformance_dynamic_shared);
}

/// 1 / x within one ulp, for a normal x. A subnormal result becomes zero.
__device__ __forceinline__ float approximate_reciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

template <std::size_t Bytes>
struct MachineWord;
template <>
struct MachineWord<1> {
  using Type = std::uint8_t;
};
template <>
struct MachineWord<2> {
  using Type = std::uint16_t;
};
template <>
struct MachineWord<4> {
  using Type = std::uint32_t;
};
template <>
struct MachineWord<8> {
  using Type = uint2;
};
template <>
struct MachineWord<16> {
  using Type = uint4;
};

/// One access of `Bytes` bytes, which needs both addresses aligned to that size.
template <std::size_t Bytes>
__device__ __forceinline__ void copy_aligned(void* to, const void* from) {
  using Word = typename MachineWord<Bytes>::Type;
  *static_cast<Word*>(to) = *static_cast<const Word*>(from);
}

/// Rounds two neighbours with one instruction. `to` is aligned to the pair.
__device__ __forceinline__ void round_pair(__half* to, float low, float high) {
  *reinterpret_cast<__half2*>(to) = __floats2half2_rn(low, high);
}
__device__ __forceinline__ void round_pair(__nv_bfloat16* to, float low, float high) {
  *reinterpret_cast<__nv_bfloat162*>(to) = __floats2bfloat162_rn(low, high);
}

}  // namespace conformance::inline cuda_build
