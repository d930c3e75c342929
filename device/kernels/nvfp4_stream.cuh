// How a warp walks through NVFP4 rows. `Lanes` neighbouring lanes share a pair of rows, and a tile is the
// pairs that the warp has at once. The order of the sums depends on `Lanes` alone, never on the kind of
// access.
#pragma once

#include "device/kernels/indexing.cuh"
#include "device/kernels/nvfp4.cuh"

namespace conformance::inline CONFORMANCE_BUILD::nvfp4 {

/// The rows of a tile are two runs of 32 / Lanes neighbouring rows each.
struct Tiles {
  const std::uint8_t* first_run;
  const std::uint8_t* second_run;
  int count;
  int rows_apart;
  int blocks;

  __device__ __forceinline__ int row_bytes() const { return blocks * block_bytes; }
};

/// Straight from global memory, at any address and length. Calls `finish(tile, sums)` for each tile.
template <int Lanes, class Finish>
__device__ __forceinline__ void dot_tiles_directly(const Tiles& tiles, const std::uint16_t* x,
                                                   Finish finish) {
  const auto lane = static_cast<int>(threadIdx.x % 32);
  for (int tile = 0; tile < tiles.count; ++tile) {
    const std::int64_t offset = std::int64_t{tile * tiles.rows_apart + lane / Lanes} * tiles.row_bytes();
    Accumulator sums;
    CONFORMANCE_KEEP_LOOP
    for (int start = 0; start < tiles.blocks; start += Lanes) {
      // A lane past the end adds zeros, since the tensor cores need the whole warp.
      const int index = start + lane % Lanes;
      const bool present = index < tiles.blocks;
      if (!present && !Accumulator::needs_every_lane) break;
      const auto block_of = [&](const std::uint8_t* run) {
        return present ? load_block<false>(run + offset, tiles.blocks, index) : Block{};
      };
      add_block<false>(sums, {block_of(tiles.first_run), block_of(tiles.second_run)}, [&](int half) {
        return present ? load_inputs<false>(x + (index * 2L + half) * 8) : Inputs{};
      });
    }
    finish(tile, sums.total<Lanes>());
  }
}

/// Starts to copy 16 aligned bytes from global to shared memory.
__device__ __forceinline__ void start_copy(std::uint8_t* to, const std::uint8_t* from) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(static_cast<unsigned>(__cvta_generic_to_shared(to))),
      "l"(from)
      : "memory");
#else
  copy_aligned<16>(to, from);
#endif
}

__device__ __forceinline__ void end_copy_group() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits for all the warp's groups but the latest.
__device__ __forceinline__ void await_earlier_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group 1;" ::: "memory");
#endif
  __syncwarp();
}

/// Through shared memory, in whole cache lines, with the next tile on its way while one is being used.
template <int Lanes, int FixedBlocks>
class TileStream {
 public:
  /// Of a warp with up to `tiles`.
  static __host__ __device__ int buffer_bytes(int blocks, int tiles) {
    return lesser(tiles, 2) * 2 * (32 / Lanes) * blocks * block_bytes;
  }
  static __host__ __device__ int input_bytes(int blocks) {
    return blocks * 2 * static_cast<int>(sizeof(Inputs));
  }
  static bool suits(const std::uint8_t* weights, const void* x, int blocks) {
    return blocks % Lanes == 0 && vector_aligned(weights, x);
  }

  /// Starts on the first two tiles. `tiles.blocks` is `FixedBlocks` unless that is 0.
  __device__ __forceinline__ TileStream(const Tiles& tiles, std::uint8_t* buffers)
      : tiles_(tiles), buffers_(buffers) {
    start_tile(0);
    start_tile(1);
  }

  /// By `threads` threads, of which this is `thread`. A barrier between them must follow. Returns whether any
  /// is too large to be lifted, or is not finite, in which case `dot` is of no use.
  static __device__ __forceinline__ bool stage_inputs(const std::uint16_t* x, int blocks, Inputs* staged,
                                                      int thread, int threads) {
    Pair exponents = 0;
    for (int i = thread; i < 2 * blocks; i += threads) {
      Inputs inputs = load_inputs<true>(x + i * 8L);
      CONFORMANCE_UNROLL
      for (Pair& pair : inputs.items) {
        exponents |= (pair & 0x7F807F80U) + (input_lift - 0x3F003F00U);
        pair = multiply(pair, input_lift);
      }
      staged[i % 2 * blocks + i / 2] = inputs;
    }
    return (exponents & 0x80008000U) != 0;
  }

  template <class Finish>
  __device__ __forceinline__ void dot(const Inputs* staged, Finish finish) const {
    const auto lane = static_cast<int>(threadIdx.x % 32);
    CONFORMANCE_KEEP_LOOP
    for (int tile = 0; tile < tiles_.count; ++tile) {
      await_earlier_copies();
      const std::uint8_t* const row = buffer_of(tile) + std::int64_t{lane / Lanes} * row_bytes();
      Accumulator sums;
      CONFORMANCE_UNROLL
      for (int start = 0; start < blocks(); start += Lanes) {
        const int index = start + lane % Lanes;
        add_block<true>(
            sums,
            {load_block<true>(row, blocks(), index), load_block<true>(row + run_bytes(), blocks(), index)},
            [&](int half) { return staged[half * blocks() + index]; });
      }
      __syncwarp();  // This buffer is filled again next.
      start_tile(tile + 2);
      finish(tile, sums.total<Lanes>());
    }
  }

 private:
  __device__ __forceinline__ int blocks() const { return FixedBlocks > 0 ? FixedBlocks : tiles_.blocks; }
  __device__ __forceinline__ int row_bytes() const { return blocks() * block_bytes; }
  __device__ __forceinline__ int run_bytes() const { return 32 / Lanes * row_bytes(); }
  __device__ __forceinline__ std::uint8_t* buffer_of(int tile) const {
    return buffers_ + tile % 2 * 2L * run_bytes();
  }

  __device__ __forceinline__ void start_tile(int tile) const {
    const auto own = static_cast<int>(threadIdx.x % 32 * 16);
    const int offset = tile * tiles_.rows_apart * row_bytes() + own;
    CONFORMANCE_UNROLL
    for (int at = 0; at < run_bytes(); at += 32 * 16) {
      if (at + own >= run_bytes() || tile >= tiles_.count) break;
      start_copy(buffer_of(tile) + own + at, tiles_.first_run + offset + at);
      start_copy(buffer_of(tile) + own + run_bytes() + at, tiles_.second_run + offset + at);
    }
    end_copy_group();
  }

  Tiles tiles_;
  std::uint8_t* buffers_;
};

}  // namespace conformance::inline CONFORMANCE_BUILD::nvfp4
