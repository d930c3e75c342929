// Hopper's instructions, one to a function. A finding names the line here, and then its callers.
#pragma once

#include <cuda.h>

#include <cstdint>

using Barrier = std::uint64_t;

__device__ inline unsigned place_of(const void* shared) { return __cvta_generic_to_shared(shared); }

__device__ inline void initialise(Barrier& barrier, unsigned count) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(place_of(&barrier)), "r"(count) : "memory");
}

__device__ inline void expect_bytes(Barrier& barrier, unsigned bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(place_of(&barrier)), "r"(bytes)
               : "memory");
}

__device__ inline void arrive_in(unsigned rank, Barrier& barrier) {
  unsigned there = 0;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(there) : "r"(place_of(&barrier)), "r"(rank));
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(there) : "memory");
}

/// It traps after some seconds, so that no fault leaves a GPU spinning here.
__device__ inline void await(Barrier& barrier, unsigned parity) {
  const long long start = clock64();
  // NOLINTNEXTLINE(bugprone-infinite-loop): the instruction writes it.
  for (unsigned has_ended = 0; has_ended == 0;) {
    asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p;}"
                 : "=r"(has_ended)
                 : "r"(place_of(&barrier)), "r"(parity)
                 : "memory");
    if (clock64() - start > 10'000'000'000) __trap();
  }
}

__device__ inline void load_tile(void* tile, const CUtensorMap* map, int x, int y, Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], "
      "[%4];" ::"r"(place_of(tile)),
      "l"(map), "r"(x), "r"(y), "r"(place_of(&barrier))
      : "memory");
}

__device__ inline void load_tile_for_both(void* tile, const CUtensorMap* map, int x, int y,
                                          Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], "
      "[%1, {%2, %3}], [%4], 3;" ::"r"(place_of(tile)),
      "l"(map), "r"(x), "r"(y), "r"(place_of(&barrier))
      : "memory");
}

__device__ inline void store_tile(const CUtensorMap* map, int x, int y, const void* tile) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(map),
               "r"(x), "r"(y), "r"(place_of(tile))
               : "memory");
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}
__device__ inline void await_reads_of_stores() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}
__device__ inline void await_stores() { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }

__device__ inline void fence_proxy() { asm volatile("fence.proxy.async;" ::: "memory"); }
__device__ inline void meet_in_warpgroup() {
  asm volatile("bar.sync %0, 128;" ::"r"(1 + threadIdx.x / 128) : "memory");
}

__device__ inline void release_map() {
  asm volatile("fence.proxy.tensormap::generic.release.gpu;" ::: "memory");
}
__device__ inline void acquire_map(const CUtensorMap* map) {
  asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" ::"l"(map) : "memory");
}

template <int Count>
__device__ void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}
template <int Count>
__device__ void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

/// For rows of 128 bytes that have been swizzled.
__device__ inline std::uint64_t descriptor_of(const void* tile) {
  return (place_of(tile) & 0x3FFFF) >> 4 | std::uint64_t{64} << 32 | std::uint64_t{1} << 62;
}

#define SUMS                                                                                               \
  "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]), "+f"(sums[4]), "+f"(sums[5]), "+f"(sums[6]), \
      "+f"(sums[7])
#define PRODUCT "wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {%0, %1, %2, %3, %4, %5, %6, %7}, "

__device__ inline void multiply(float (&sums)[8], const void* a, const void* b) {
  asm volatile(PRODUCT "%8, %9, 1, 1, 1, 0, 0;" : SUMS : "l"(descriptor_of(a)), "l"(descriptor_of(b)));
}
__device__ inline void multiply_registers(float (&sums)[8], const unsigned (&a)[4], const void* b) {
  asm volatile(PRODUCT "{%8, %9, %10, %11}, %12, 1, 1, 1, 0;"
               : SUMS
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor_of(b)));
}
__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Left>
__device__ void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Left) : "memory");
}
