// CUDA's thread indices, barriers, warp exchanges and atomics for the emulator.
#pragma once

#include <conformance/emulator.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

namespace conformance::inline emulator_build {
/// Hidden, so that every plugin has its own.
__attribute__((visibility("hidden"))) inline const ConformanceEmulator* emulator_services = nullptr;
}  // namespace conformance::inline emulator_build

#define threadIdx (::conformance::emulator_services->thread->thread_index)
#define blockIdx (::conformance::emulator_services->thread->block_index)
#define blockDim (::conformance::emulator_services->thread->block_dim)
#define gridDim (::conformance::emulator_services->thread->grid_dim)

// Macros, so that a divergent barrier is reported with its place in the source.
#define __syncthreads_count(predicate) \
  static_cast<int>(::conformance::emulator_services->barrier(__FILE__, __LINE__, (predicate) != 0))
#define __syncthreads() static_cast<void>(__syncthreads_count(0))
#define __syncthreads_or(predicate) (__syncthreads_count(predicate) != 0)
#define __syncthreads_and(predicate) (__syncthreads_count(!(predicate)) == 0)

namespace conformance::inline emulator_build::intrinsics {

inline constexpr int warpSize = 32;

struct dim3 {
  constexpr dim3(unsigned x_extent = 1, unsigned y_extent = 1, unsigned z_extent = 1)
      : x(x_extent), y(y_extent), z(z_extent) {}
  unsigned x, y, z;
};

inline int emulated_lane() { return static_cast<int>(emulator_services->thread->lane); }

template <class T>
T emulated_shuffle(unsigned mask, T value, int source_lane, const char* intrinsic = "a shuffle",
                   int width = warpSize) {
  static_assert(sizeof(T) <= sizeof(std::uint64_t) && std::is_trivially_copyable_v<T>);
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits =
      emulator_services->named_exchange(intrinsic, width, mask, bits, static_cast<std::uint32_t>(source_lane))
          .value;
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
  return emulated_shuffle(mask, value, (emulated_lane() & -width) | (source & (width - 1)), __func__, width);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lane_mask, int width = warpSize) {
  const int lane = emulated_lane();
  const int source = lane ^ (lane_mask & (warpSize - 1));
  return emulated_shuffle(mask, value, source > (lane | (width - 1)) ? lane : source, __func__, width);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
  const int lane = emulated_lane();
  const int source = lane + static_cast<int>(delta % warpSize);
  return emulated_shuffle(mask, value, source > (lane | (width - 1)) ? lane : source, __func__, width);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
  const int lane = emulated_lane();
  const int source = lane - static_cast<int>(delta % warpSize);
  return emulated_shuffle(mask, value, source < (lane & -width) ? lane : source, __func__, width);
}

inline unsigned emulated_vote(const char* intrinsic, unsigned mask, bool predicate) {
  return emulator_services
      ->named_exchange(intrinsic, warpSize, mask, predicate ? 1 : 0, emulator_services->thread->lane)
      .ballot;
}
inline unsigned __ballot_sync(unsigned mask, int predicate) {
  return emulated_vote(__func__, mask, predicate != 0);
}
inline int __any_sync(unsigned mask, int predicate) {
  return emulated_vote(__func__, mask, predicate != 0) != 0 ? 1 : 0;
}
inline int __all_sync(unsigned mask, int predicate) {
  return emulated_vote(__func__, mask, predicate == 0) == 0 ? 1 : 0;
}
inline void __syncwarp(unsigned mask = 0xFFFFFFFFU) { emulated_vote(__func__, mask, false); }

inline void __threadfence_system() { std::atomic_thread_fence(std::memory_order_seq_cst); }
inline void __threadfence() { std::atomic_signal_fence(std::memory_order_seq_cst); }
inline void __threadfence_block() { __threadfence(); }
inline void __trap() { emulator_services->trap(); }

// Threads give way only at barriers and exchanges, so plain updates are atomic.
template <class T>
T atomicExch(T* address, std::type_identity_t<T> value) {
  return std::exchange(*address, value);
}
template <class T>
T atomicAdd(T* address, std::type_identity_t<T> value) {
  return atomicExch(address, *address + value);
}
template <class T>
T atomicOr(T* address, std::type_identity_t<T> value) {
  return atomicExch(address, *address | value);
}
template <class T>
T atomicAnd(T* address, std::type_identity_t<T> value) {
  return atomicExch(address, *address & value);
}
template <class T>
T atomicMin(T* address, std::type_identity_t<T> value) {
  return atomicExch(address, std::min(*address, value));
}
template <class T>
T atomicMax(T* address, std::type_identity_t<T> value) {
  return atomicExch(address, std::max(*address, value));
}
template <class T>
T atomicCAS(T* address, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  return atomicExch(address, *address == expected ? value : *address);
}

}  // namespace conformance::inline emulator_build::intrinsics
