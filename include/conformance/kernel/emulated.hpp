// The emulator side of kernel.cuh. cuda.cuh documents the functions that both sides have.
#pragma once

#include <conformance/plugin.h>

#include <conformance/kernel/emulated_float.hpp>
#include <conformance/kernel/emulated_launch_bounds.hpp>
#include <conformance/kernel/emulated_threads.hpp>
#include <stdexcept>
#include <string>

// CUDA declares these names globally.
using namespace conformance::emulator_build::intrinsics;

#include <conformance/kernel/launch_shape.hpp>

#define __device__
#define __host__
#define __forceinline__ inline
#define __shared__ _Pragma("GCC error \"for the emulator, use CONFORMANCE_SHARED or dynamic_shared\"")

// A static array would keep the last block's data and hide a missing write, so arrays come from an arena.
// NOLINTBEGIN(bugprone-macro-parentheses): a type cannot be bracketed.
#define CONFORMANCE_SHARED(type, name, count)               \
  static char name##_key;                                   \
  auto* const name = static_cast<std::add_pointer_t<type>>( \
      ::conformance::emulator_services->shared(&name##_key, #name, sizeof(type) * (count), alignof(type)))
// NOLINTEND(bugprone-macro-parentheses)

namespace conformance::inline emulator_build {

inline std::uint32_t attach_to(const ConformanceHost& host) {
  emulator_services = host.emulator;
  return CONFORMANCE_TARGET_EMULATOR;
}

inline int multiprocessor_count() { return static_cast<int>(emulator_services->multiprocessors); }

template <class T>
T emulated_argument(T value) {
  if constexpr (std::is_pointer_v<T> && !std::is_function_v<std::remove_pointer_t<T>>) {
    const void* address = const_cast<const void*>(static_cast<const volatile void*>(value));
    return static_cast<T>(const_cast<void*>(emulator_services->kernel_argument(address)));
  } else {
    return value;
  }
}

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), const LaunchShape& shape, Arguments... arguments) {
  const unsigned threads = shape.block.x * shape.block.y * shape.block.z;
  if (const unsigned most = emulated_launch_bound(reinterpret_cast<const void*>(kernel));
      most > 0 && threads > most) {
    throw std::runtime_error("invalid launch: a block has " + std::to_string(threads) +
                             " threads, and the kernel's __launch_bounds__ allow " + std::to_string(most));
  }
  const auto body = [kernel, ... given = emulated_argument(arguments)] { kernel(given...); };
  using Body = std::remove_const_t<decltype(body)>;
  const ConformanceLaunch request{sizeof(ConformanceLaunch),
                                  {shape.grid.x, shape.grid.y, shape.grid.z},
                                  {shape.block.x, shape.block.y, shape.block.z},
                                  shape.shared_bytes,
                                  shape.stream,
                                  [](const void* copy) { (*static_cast<const Body*>(copy))(); },
                                  [](void* copy) { delete static_cast<Body*>(copy); },
                                  new Body(body),
                                  reinterpret_cast<const void*>(kernel),
                                  shape.early_start ? 1 : 0};
  if (const char* broken_limit = emulator_services->launch(&request)) throw std::runtime_error(broken_limit);
}

inline void memset_async(void* address, int byte, std::size_t bytes, void* stream) {
  emulator_services->memset_async(address, byte, bytes, stream);
}

inline bool read_back(void* to, const void* from, std::size_t bytes, void* stream) {
  return emulator_services->read_back(to, from, bytes, stream) != 0;
}

// The emulator tells streams apart by their addresses alone.
inline void* create_stream() { return emulator_services->allocate(1); }
inline void wait_for_stream(void* waiter, void* awaited) {
  emulator_services->wait_for_stream(waiter, awaited);
}

inline void* device_allocate(std::size_t bytes) { return emulator_services->allocate(bytes); }
inline void device_free(void* address) { emulator_services->deallocate(address); }

template <class... T>
void await_predecessor(const T*... /*addresses*/) {
  emulator_services->await_predecessor();
}

template <class T>
T* dynamic_shared() {
  return static_cast<T*>(emulator_services->shared(nullptr, "dynamic shared memory", 0, 16));
}

inline float approximate_reciprocal(float x) {
  return std::fabs(x) > 0x1p126F ? std::copysign(0.0F, x) : 1.0F / x;
}

template <std::size_t Bytes>
void copy_aligned(void* to, const void* from) {
  // x86 would let a misaligned access through.
  if (reinterpret_cast<std::uintptr_t>(from) % Bytes != 0) emulator_services->misaligned(from, Bytes);
  if (reinterpret_cast<std::uintptr_t>(to) % Bytes != 0) emulator_services->misaligned(to, Bytes);
  std::memcpy(to, from, Bytes);
}

inline void round_pair(__half* to, float low, float high) {
  to[0] = __float2half_rn(low);
  to[1] = __float2half_rn(high);
}
inline void round_pair(__nv_bfloat16* to, float low, float high) {
  to[0] = __float2bfloat16_rn(low);
  to[1] = __float2bfloat16_rn(high);
}

}  // namespace conformance::inline emulator_build
