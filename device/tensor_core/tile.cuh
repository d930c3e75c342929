// A matrix of 16-bit elements in shared memory, laid out for both ldmatrix and wgmma.
#pragma once

#include <conformance/kernel.cuh>

// clang-tidy reads these files as host code.
#ifdef __CUDA_ARCH__
#define CONFORMANCE_PTX(...) asm volatile(__VA_ARGS__)
#else
#define CONFORMANCE_PTX(...) static_cast<void>(0)
#endif

namespace conformance::inline CONFORMANCE_BUILD::tensor_core {

/// Four 8 x 8 matrices. Lane l has, of each, the elements 2 (l % 4) and 2 (l % 4) + 1 of row l / 4.
struct Fragment {
  std::uint32_t pairs[4];
};

__device__ __forceinline__ unsigned lane() { return threadIdx.x % 32; }

inline constexpr std::size_t tile_alignment = 1024;

/// The block's dynamic shared memory, of which up to `tile_alignment` bytes are lost.
__device__ __forceinline__ std::uint8_t* tile_memory() {
  auto* const start = dynamic_shared<std::uint8_t>();
#ifdef __CUDA_ARCH__
  return start + -__cvta_generic_to_shared(start) % tile_alignment;
#else
  return start;
#endif
}

__device__ __forceinline__ std::uint32_t shared_address([[maybe_unused]] const void* address) {
#ifdef __CUDA_ARCH__
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(address));
#else
  return 0;
#endif
}

/// Starts to copy 16 aligned bytes, or to write as many zeros.
__device__ __forceinline__ void start_copy(std::uint32_t to, const void* from, bool exists = true) {
  CONFORMANCE_PTX("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                  "r"(exists ? 16 : 0) : "memory");
}

__device__ __forceinline__ void end_copies() { CONFORMANCE_PTX("cp.async.commit_group;" :: : "memory"); }

/// Waits for this thread's copies, but for its `Later` last groups. `ForGroups` says that the products of
/// group_products.cuh will read them.
template <int Later, bool ForGroups>
__device__ __forceinline__ void await_own_copies() {
  CONFORMANCE_PTX("cp.async.wait_group %0;" ::"n"(Later) : "memory");
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  if constexpr (ForGroups) CONFORMANCE_PTX("fence.proxy.async.shared::cta;" :: : "memory");
#endif
}

/// Unlike with __syncthreads, warps may meet from different calls.
__device__ __forceinline__ void meet() { CONFORMANCE_PTX("barrier.sync 0;" :: : "memory"); }

/// For those of the whole block.
template <int Later, bool ForGroups = false>
__device__ __forceinline__ void await_copies() {
  await_own_copies<Later, ForGroups>();
  meet();
}

inline constexpr int tile_rows = 64;
inline constexpr int panel_columns = 64;

/// Panels of 64 columns. A row's 16-byte pieces are permuted, so that those of one column lie on all the
/// banks.
template <int Columns, int Rows = tile_rows>
struct Tile {
  static constexpr int panel_bytes = Rows * panel_columns * 2;
  static constexpr int bytes = Columns / panel_columns * panel_bytes;

  std::uint32_t base;

  /// `column` is a multiple of 8.
  __device__ __forceinline__ std::uint32_t at(unsigned row, unsigned column) const {
    return base + column / panel_columns * panel_bytes + row * 128 + ((column / 8 ^ row) % 8) * 16;
  }

  /// By the whole block. What lies past `rows` and `columns` becomes zeros.
  template <unsigned Threads, class T>
  __device__ __forceinline__ void start_loading(const T* from, std::int64_t pitch, int rows,
                                                int columns) const {
    constexpr unsigned pieces = Columns / 8;
    constexpr unsigned step = Threads / pieces;
    const unsigned column = threadIdx.x % pieces * 8;
    const unsigned first = threadIdx.x / pieces;
    const unsigned end = static_cast<int>(column) < columns ? rows : 0;
    const T* own = from + first * pitch + column;
    // The permutation repeats every 8 rows, or 1,024 bytes, so most addresses are a constant apart.
    CONFORMANCE_UNROLL
    for (unsigned row = 0; row < Rows; row += step, own += step * pitch)
      start_copy(at(first + row % 8, column) + row / 8 * 1024, own, first + row < end);
  }

  /// Of 16 x 16 elements: the upper left matrix, the lower left, the upper right and the lower right.
  template <bool Transposed = false>
  __device__ __forceinline__ Fragment downwards(unsigned row, unsigned column) const {
    return load<Transposed>(at(row + lane() % 16, column + lane() / 16 * 8));
  }
  /// The upper left, the upper right, the lower left and the lower right.
  template <bool Transposed = false>
  __device__ __forceinline__ Fragment across(unsigned row, unsigned column) const {
    return load<Transposed>(at(row + lane() % 8 + lane() / 16 * 8, column + lane() / 8 % 2 * 8));
  }

 private:
  template <bool Transposed>
  static __device__ __forceinline__ Fragment load(std::uint32_t address) {
    Fragment f{};
#define CONFORMANCE_LOAD_MATRICES(option)                                \
  CONFORMANCE_PTX("ldmatrix.sync.aligned.m8n8.x4" option                 \
                  ".shared.b16 {%0,%1,%2,%3}, [%4];" : "=r"(f.pairs[0]), \
                  "=r"(f.pairs[1]), "=r"(f.pairs[2]), "=r"(f.pairs[3]) : "r"(address) : "memory")
    if constexpr (Transposed) CONFORMANCE_LOAD_MATRICES(".trans");
    if constexpr (!Transposed) CONFORMANCE_LOAD_MATRICES("");
#undef CONFORMANCE_LOAD_MATRICES
    return f;
  }
};

}  // namespace conformance::inline CONFORMANCE_BUILD::tensor_core
