// A product as Hopper's are written: a producer fills stages by tensor copies, two warpgroups multiply them,
// and two blocks share B. It is right until its argument names one change. catalogue.jsonl lists them.
#include <cooperative_groups.h>
#include <cudaTypedefs.h>
#include <cuda_fp16.h>

#include <cstdio>
#include <cstring>
#include <vector>

#include "instructions.cuh"

// Its indices are far below 2^31.
// NOLINTBEGIN(bugprone-narrowing-conversions,bugprone-implicit-widening-*)

__host__ __device__ constexpr unsigned operator""_v(const char* name, std::size_t length) {
  unsigned hash = 2166136261U;
  for (std::size_t i = 0; i < length; ++i) hash = (hash ^ static_cast<unsigned char>(name[i])) * 16777619U;
  return hash;
}

// The last tile of A has only some of its rows.
constexpr int rows = 250, columns = 16, depth = 384, step = 64, steps = depth / step, stages = 2;

struct Shared {
  alignas(1024) __half a[stages][2][64][step];
  alignas(1024) __half b[stages][columns][step];
  alignas(128) float half_of_result[2][64][columns / 2];
  Barrier full[stages], empty[stages];
  int greeting;
};

struct Arguments {
  CUtensorMap a, b, result;
  CUtensorMap* spare_maps;
  int* greetings;
  unsigned variant;
};

__device__ const CUtensorMap* copied_map(const Arguments& given) {
  CUtensorMap* const own = given.spare_maps + blockIdx.x;
  *own = given.a;
  release_map();
  if (given.variant != "map_is_not_acquired"_v) acquire_map(own);
  return own;
}

__device__ void produce(Shared& shared, const Arguments& given) {
  const unsigned variant = given.variant;
  const bool copies_map = variant == "map_from_device"_v || variant == "map_is_not_acquired"_v;
  const CUtensorMap* const map = copies_map ? copied_map(given) : &given.a;
  const unsigned bytes = sizeof(shared.a[0]) + (variant == "expects_only_a"_v    ? 0
                                                : variant == "expects_b_twice"_v ? 2 * sizeof(shared.b[0])
                                                                                 : sizeof(shared.b[0]));
  for (int k = 0; k < steps; ++k) {
    const int stage = k % stages;
    const unsigned parity = k / stages % 2 ^ (variant == "producer_starts_at_phase_0"_v ? 0 : 1);
    if (variant != "refills_without_waiting"_v) await(shared.empty[stage], parity);
    expect_bytes(shared.full[stage], bytes);
    load_tile(shared.a[stage], map, k * step, blockIdx.x * 128, shared.full[stage]);
    load_tile_for_both(shared.b[stage][blockIdx.x * 8], &given.b, k * step, blockIdx.x * 8,
                       shared.full[stage]);
  }
}

__device__ void await_stage(Shared& shared, int k, unsigned variant) {
  if (variant == "reads_before_barrier"_v && k == 1) return;
  if (variant == "waits_for_other_stage"_v && k == 1) k = 0;
  if (variant != "one_lane_waits"_v || threadIdx.x % 32 == 0)
    await(shared.full[k % stages], variant == "phase_never_flips"_v ? 0 : k / stages % 2);
  __syncwarp();
}

__device__ void release_stage(Shared& shared, int k, unsigned variant) {
  const unsigned rank = threadIdx.x % 128;
  if (rank < 2 && (variant != "releases_only_own_block"_v || rank == blockIdx.x))
    arrive_in(rank, shared.empty[k % stages]);
}

/// Each thread changes a word, and changes it back.
__device__ void touch_up(__half (&a)[64][step], unsigned variant) {
  auto& word = reinterpret_cast<volatile unsigned&>(a[threadIdx.x % 128 / 2][threadIdx.x % 2 * 2]);
  const unsigned value = word;
  word = ~value;
  word = value;
  if (variant == "stores_before_product"_v) fence_proxy();
  meet_in_warpgroup();
}

__device__ void multiply_stages(Shared& shared, int group, float (&sums)[8], unsigned variant) {
  const bool overlaps = variant == "overlaps_products"_v || variant == "overlaps_and_releases_latest"_v;
  for (int k = 0; k < steps; ++k) {
    await_stage(shared, k, variant);
    if (variant == "stores_before_product"_v || variant == "no_fence_before_product"_v)
      touch_up(shared.a[k % stages][group], variant);
    if (variant == "one_warp_skips_product"_v && threadIdx.x / 32 == 5) return;
    begin_products();
    for (int along = 0; along < step; along += 16)
      multiply(sums, &shared.a[k % stages][group][0][along], &shared.b[k % stages][0][along]);
    commit_products();
    if (variant == "releases_before_wait"_v) release_stage(shared, k, variant);
    overlaps ? await_products<1>() : await_products<0>();
    const int done = variant == "overlaps_products"_v ? k - 1 : k;
    if (variant != "releases_before_wait"_v && done >= 0) release_stage(shared, done, variant);
  }
  await_products<0>();
}

/// Adds nothing, by products whose A is zeros in registers.
__device__ void add_zeros(Shared& shared, float (&sums)[8], unsigned variant) {
#pragma unroll 1
  for (int round = 0; round < 2; ++round) {
    unsigned a[4];
    for (unsigned& word : a) asm volatile("mov.b32 %0, 0;" : "=r"(word));
    begin_products();
    multiply_registers(sums, a, shared.b[1]);
    if (variant != "never_commits"_v) commit_products();
    if (variant != "changes_operand_early"_v && (variant != "reads_accumulator_early"_v || round == 0))
      await_products<0>();
  }
  if (variant == "changes_operand_early"_v) await_products<0>();
  for (float& sum : sums) asm volatile("" : "+f"(sum));
}

__device__ void store_result(Shared& shared, const Arguments& given, int group, const float (&sums)[8]) {
  const unsigned variant = given.variant;
  const int thread = threadIdx.x % 128;
  for (int half = 0; half < 2; ++half) {
    if (variant != "reuses_source_of_store"_v) await_reads_of_stores();
    meet_in_warpgroup();
    for (int i = 0; i < 4; ++i)
      shared.half_of_result[group][thread / 32 * 16 + i / 2 * 8 + thread % 32 / 4][thread % 4 * 2 + i % 2] =
          sums[4 * half + i];
    const bool fences_late = variant == "fences_after_barrier"_v;
    const bool fences =
        variant == "only_one_thread_fences"_v ? thread == 0 : variant != "no_fence_before_store"_v;
    if (fences && !fences_late) fence_proxy();
    meet_in_warpgroup();
    if (thread != 0) continue;
    if (fences_late) fence_proxy();
    store_tile(&given.result, half * 8, blockIdx.x * 128 + group * 64, shared.half_of_result[group]);
  }
  await_stores();
}

__global__ void __cluster_dims__(2) __launch_bounds__(384, 1)
    product(const __grid_constant__ Arguments given) {
  __shared__ Shared shared;
  const cooperative_groups::cluster_group cluster = cooperative_groups::this_cluster();
  const unsigned variant = given.variant;
  const int group = threadIdx.x / 128 - 1;
  if (threadIdx.x < stages) {
    const bool counts_half = variant == "releases_only_own_block"_v || variant == "counts_one_warpgroup"_v;
    initialise(shared.full[threadIdx.x], 1);
    initialise(shared.empty[threadIdx.x], counts_half ? 2 : variant == "counts_every_thread"_v ? 512 : 4);
  }
  if (threadIdx.x == 0) shared.greeting = 7;
  fence_proxy();
  variant == "cluster_does_not_meet"_v ? __syncthreads() : cluster.sync();
  if (group < 0) {
    give_up_registers<40>();
    if (threadIdx.x == 0) produce(shared, given);
  } else {
    variant == "takes_too_many_registers"_v ? take_registers<240>() : take_registers<232>();
    float sums[8] = {};
    multiply_stages(shared, group, sums, variant);
    add_zeros(shared, sums, variant);
    store_result(shared, given, group, sums);
  }
  if (variant == "exits_before_last_arrival"_v) return;
  cluster.sync();
  if (threadIdx.x == 0)
    given.greetings[blockIdx.x] = *cluster.map_shared_rank(&shared.greeting, 1 - blockIdx.x);
  if (variant != "exits_while_read"_v) cluster.sync();
}

template <class T>
T* on_device(const std::vector<T>& values) {
  T* start = nullptr;
  cudaMalloc(&start, values.size() * sizeof(T));
  cudaMemcpy(start, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice);
  return start;
}

template <class T>
CUtensorMap map_of(T* start, cuuint64_t width, cuuint64_t height, cuuint32_t box_width,
                   cuuint32_t box_height) {
  PFN_cuTensorMapEncodeTiled_v12000 encode = nullptr;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", reinterpret_cast<void**>(&encode), 12000, 0);
  const cuuint64_t sizes[] = {width, height}, stride = width * sizeof(T);
  const cuuint32_t box[] = {box_width, box_height}, ones[] = {1, 1};
  const bool is_operand = sizeof(T) == 2;
  CUtensorMap map;
  encode(&map, is_operand ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16 : CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, start,
         sizes, &stride, box, ones, {}, is_operand ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE,
         {}, {});
  return map;
}

/// Small whole numbers, so that every sum is exact.
std::vector<__half> made(int count, unsigned seed) {
  std::vector<__half> values(count);
  for (__half& value : values) value = static_cast<float>((seed = seed * 1664525 + 1013904223) >> 29) - 4;
  return values;
}

int main(int /*count*/, char** words) {
  const unsigned variant = operator""_v(words[1], std::strlen(words[1]));
  const std::vector<__half> a = made(rows * depth, 1), b = made(columns * depth, 2);
  std::vector<float> result(rows * columns);
  float* const on_gpu = on_device(result);
  product<<<2, 384>>>(
      {map_of(on_device(a), depth, variant == "map_has_padded_rows"_v ? 256 : rows, step, 128),
       map_of(on_device(b), depth, columns, step, 8),
       map_of(on_gpu, columns, variant == "result_map_has_padded_rows"_v ? 256 : rows, 8, 64),
       on_device(std::vector<CUtensorMap>(2)), on_device(std::vector<int>(2)), variant});
  const cudaError_t error = cudaMemcpy(result.data(), on_gpu, result.size() * 4, cudaMemcpyDeviceToHost);
  int wrong = 0;
  for (int i = 0; i < rows * columns; ++i) {
    float sum = 0;
    for (int k = 0; k < depth; ++k)
      sum += float{a[i / columns * depth + k]} * float{b[i % columns * depth + k]};
    wrong += sum != result[i] ? 1 : 0;
  }
  std::printf("%s, %d wrong\n", cudaGetErrorName(error), wrong);
  return error == cudaSuccess && wrong == 0 ? 0 : 3;
}

// NOLINTEND(bugprone-narrowing-conversions,bugprone-implicit-widening-*)
