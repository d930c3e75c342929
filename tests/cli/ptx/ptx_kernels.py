"""Small kernels in plain CUDA. Each is sound unless `wrong` is set, and then must give its finding."""

from dataclasses import dataclass

PRELUDE = """
#include <cooperative_groups.h>
#include <cuda_pipeline.h>
#include <mma.h>
#include <cassert>
#include <cstdlib>
#include <string>
__device__ void wait_for_all() { __syncthreads(); }
__device__ void raise(int* flag) { atomicExch(flag, 1); }
__device__ void await(int* flag) { while (*(volatile int*)flag == 0) {} }
__noinline__ __device__ float element(float* array, int i) { return array[i]; }
__noinline__ __device__ void add_one(float* place) { atomicAdd(place, 1); }
__device__ int flags[3];
"""


@dataclass
class Kernel:
    name: str
    finding: str
    # It has `in` and `out` of 128 floats, `counter`, which is zero, and `t` for threadIdx.x.
    body: str
    blocks: int = 1
    is_cooperative: bool = False


KERNELS = [
    Kernel(
        "over_read",
        r"0 bytes past the end of allocation 1 .* read of 4 bytes, by thread \(63, 0, 0\) .*over_read.cu:1",
        "out[t] = in[t + 64 + wrong];",
    ),
    Kernel(
        "under_write",
        r"4 bytes before the start of allocation 2 .* write of 4 bytes, by thread \(0, 0, 0\)",
        "out[t - wrong] = in[t];",
    ),
    Kernel(
        "misaligned",
        r"misaligned read of 16 bytes.*misaligned.cu:1",
        "float4 v = *(float4*)(in + 4 - 2 * wrong);\n out[t] = v.x + v.y + v.z + v.w;",
    ),
    Kernel(
        "into_neighbour",
        r"write of 4 bytes at 0 bytes past the end of .*first.*into_neighbour.cu:3",
        """__shared__ float first[64], second[64];
        second[t] = first[t] = 0; __syncthreads();
        first[t + wrong] = in[t]; __syncthreads();
        out[t] = first[63 - t] + second[63 - t];""",
    ),
    Kernel(
        "race_of_warps",
        r"a race at byte \d+ of .*tile(?=.*race_of_warps.cu:2)(?=.*race_of_warps.cu:4)",
        """__shared__ float tile[64];
        tile[t] = in[t];
        if (!wrong) __syncthreads();
        out[t] = tile[t ^ 32];""",
    ),
    Kernel(
        "race_of_lanes",
        r"a race at byte \d+ of .*tile(?=.*race_of_lanes.cu:2)(?=.*race_of_lanes.cu:4)",
        """__shared__ float tile[64];
        tile[t] = in[t];
        if (!wrong) __syncwarp();
        out[t] = tile[t ^ 1];""",
    ),
    Kernel(
        "race_of_tiles",
        r"a race at byte \d+ of .*tile(?=.*race_of_tiles.cu:2)(?=.*race_of_tiles.cu:4)",
        """__shared__ float tile[64];
        tile[t] = in[t];
        __syncwarp(0xFFFFu << (t & 16));
        out[t] = tile[t ^ (wrong ? 16 : 8)];""",
    ),
    Kernel(
        "flag_unread",
        r"a race at byte 0 of allocation 2",
        """if (t != 0) return;
        if (blockIdx.x == 0) { out[0] = in[0]; __threadfence(); out[2] = atomicAdd(counter, 1); }
        else if (wrong || atomicAdd(counter, 0) == 1) out[1] = out[0];""",
        blocks=2,
    ),
    Kernel(
        "race_of_blocks",
        r"a race at byte 0 of allocation 3 (?=.*block \(1, 0, 0\))(?=.*block \(0, 0, 0\))",
        "if (t == 0) { if (wrong) *counter += 1; else atomicAdd(counter, 1); }",
        blocks=2,
    ),
    Kernel(
        "two_values",
        r"a race at byte 0 of allocation 2",
        "out[0] = in[wrong ? t : 5];",
        blocks=2,
    ),
    Kernel(
        "last_block",
        r"a race at byte \d+ of allocation 2(?=.*last_block.cu:2)(?=.*last_block.cu:4)",
        """if (t != 0) return;
        out[blockIdx.x] = in[blockIdx.x];
        if (!wrong) __threadfence();
        if (atomicAdd(counter, 1) == 1) out[2] = out[0] + out[1];""",
        blocks=2,
    ),
    Kernel(
        "grid_wait",
        r"a race at byte \d+ of allocation 2",
        """out[blockIdx.x * 64 + t] = t;
        if (!wrong) cooperative_groups::this_grid().sync();
        in[blockIdx.x * 64 + t] += out[(1 - blockIdx.x) * 64 + t];""",
        blocks=2,
        is_cooperative=True,
    ),
    Kernel(
        "copy_in_flight",
        r"copy_in_flight.cu:4.* has not waited for its copy",
        """__shared__ float tile[64];
        __pipeline_memcpy_async(tile + t, in + t, 4); __pipeline_commit();
        if (!wrong) __pipeline_wait_prior(0); __syncthreads();
        out[t] = tile[63 - t];""",
    ),
    Kernel(
        "named_barrier",
        r"a race at byte \d+ of .*tile",
        """__shared__ float tile[32];
        if (t < 32) { tile[t] = in[t]; asm volatile("bar.arrive 1, 64;" ::: "memory"); }
        else { if (wrong) out[t] = tile[t - 32]; asm volatile("bar.sync 1, 64;" ::: "memory");
               out[t + 32] = tile[t - 32]; }""",
    ),
    Kernel(
        "unwritten_shared",
        r"unwritten_shared.cu:4.* depends on unwritten memory.*unwritten_shared.cu:3",
        """__shared__ float tile[64]; if (t < 60) tile[t] = in[t];
        __syncthreads();
        float v = ((volatile float*)tile)[t];
        out[t] = wrong ? v * in[0] : t < 60 ? v : 0;""",
    ),
    Kernel(
        "unwritten_global",
        r"depends on unwritten memory.* of allocation 2",
        "if (wrong) out[t] += in[t]; else out[t] = in[t];",
    ),
    Kernel(
        "divergent_barrier",
        r"divergent barrier(?=.*divergent_barrier.cu:1)(?=.*divergent_barrier.cu:2)",
        """if (wrong && t < 32) { out[t] = 1; __syncthreads(); out[t] = 2; }
        else { out[t + 64] = in[t]; __syncthreads(); atomicAdd(counter, 1); }""",
    ),
    Kernel(
        "shuffle_mask",
        r"leaves out its own lane.*shuffle_mask.cu:1",
        "out[t] = __shfl_xor_sync(wrong ? 0xFFFF : ~0u, in[t], 1);",
    ),
    Kernel(
        "shuffle_width",
        r"width 24, which is no power of two.*shuffle_width.cu:1",
        "out[t] = __shfl_xor_sync(~0u, in[t], 1, wrong ? 24 : 16);",
    ),
    Kernel(
        "shuffle_as_barrier",
        r"a race at .*tile.*shuffle_as_barrier.cu:4 reads it",
        """__shared__ float tile[64];
        tile[t] = in[t];
        float v = __shfl_xor_sync(~0u, in[t], 1); if (!wrong) __syncwarp();
        v = __shfl_xor_sync(~0u, v + tile[t ^ 1], 2);
        tile[t] = v; __syncwarp(); out[t] = tile[t ^ 4];""",
    ),
    Kernel(
        "fence_as_barrier",
        r"a race at .*tile",
        """__shared__ float tile[64];
        tile[t] = in[t]; __threadfence_block(); if (!wrong) __syncwarp(); out[t] = tile[t ^ 1];""",
    ),
    Kernel(
        "unrolled",
        r"a race at .*tile",
        """__shared__ float tile[64]; tile[t] = in[t]; __syncthreads();
        _Pragma("unroll") for (int i = 1; i < 9; ++i) {
          const float v = tile[t ^ i]; if (!wrong) __syncthreads(); tile[t] += v;
          __syncthreads(); }
        out[t] = tile[t];""",
    ),
    Kernel(
        "other_flag",
        r"a race at byte 0 of allocation 2",
        """if (t != 0) return;
        if (blockIdx.x == 0) { raise(flags); *out = 1; __threadfence(); raise(flags + 1); }
        else { await(flags + !wrong); out[1] = *out; }""",
        blocks=2,
    ),
    Kernel(
        "relayed_flag",
        r"a race at byte 0 of allocation 2",
        """if (blockIdx.x == 0 && t == 0) { *out = 1; __threadfence(); raise(flags); }
        if (blockIdx.x == 1 && t == 0 && !wrong) await(flags);
        if (blockIdx.x == 2 && t == 0) await(flags + 1);
        __syncthreads();
        if (blockIdx.x == 1 && t == 40) { __threadfence(); raise(flags + 1); }
        if (blockIdx.x == 2 && t == 40) out[1] = *out;""",
        blocks=3,
    ),
    Kernel(
        "fence_of_a_block",
        r"a race at byte 0 of allocation 2",
        """if (t != 0) return;
        if (blockIdx.x == 0) { *out = 1; wrong ? __threadfence_block() : __threadfence(); raise(flags); }
        else { await(flags); out[1] = *out; }""",
        blocks=2,
    ),
    Kernel(
        "fence_of_one_thread",
        r"a race at byte \d+ of allocation 2",
        """if (blockIdx.x == 0) {
          out[t] = t; if (!wrong) __syncthreads();
          if (t == 63) { __threadfence(); raise(flags); }
        } else { await(flags); out[64 + t] = out[t]; }""",
        blocks=2,
    ),
    Kernel(
        "volatile_parts",
        r"a race at byte 0 of allocation 2",
        """volatile float* parts = out; if (t != 0) return;
        parts[blockIdx.x] = in[blockIdx.x]; if (!wrong) __threadfence();
        if (atomicAdd(counter, 1) == 1) out[2] = parts[0] + parts[1];""",
        blocks=2,
    ),
    Kernel(
        "volatile_count",
        r"a race at byte 0 of allocation 3",
        "volatile int* own = counter; if (wrong || t == 0) *own = *own + 1;",
    ),
    Kernel(
        "atomic_of_a_block",
        r"a race at byte 0 of allocation 3",
        "wrong ? atomicAdd_block(counter, 1) : atomicAdd(counter, 1);",
        blocks=2,
    ),
    Kernel(
        "sum_read_early",
        r"a race at .*total",
        """__shared__ int total; if (t == 0) total = 0; __syncthreads();
        atomicAdd(&total, t + 1); if (!wrong) __syncthreads();
        if (t == 63) *counter = total;""",
    ),
    Kernel(
        "last_block_resets",
        r"a race at byte 0 of allocation 3",
        """if (t != 0) return;
        if (wrong && blockIdx.x == 1) *(volatile int*)counter = 0;
        if (atomicAdd(counter, 1) == 2) *counter = 0;""",
        blocks=3,
    ),
    Kernel(
        "part_of_a_copy",
        r"a race at byte \d+ of allocation 1",
        """__shared__ float4 tile;
        if (t == 0) { __pipeline_memcpy_async(&tile, in, 16, 4); __pipeline_commit();
          __pipeline_wait_prior(0); *out = tile.w; }
        if (t == 32) in[wrong ? 2 : 3] = -1;""",
    ),
    Kernel(
        "local_arrays",
        r"read of 4 bytes outside its local array of 32 bytes",
        """float a[8], b[8]; for (int i = 0; i < 8; ++i) a[i] = in[i], b[i] = in[i + 8];
        out[t] = element(a, t % (8 + wrong)) + element(b, t % (8 + wrong));""",
    ),
    Kernel(
        "barrier_in_a_helper",
        r"divergent barrier",
        """if (wrong && t < 32) { out[t] = 1; wait_for_all(); out[t] = 2; }
        else { out[t + 64] = in[t]; wait_for_all(); atomicAdd(counter, 1); }""",
    ),
    Kernel(
        "barrier_counts",
        r"barrier 1 for 32 threads, which others have reached .* for 64",
        'asm volatile("bar.sync 1, %0;" ::"r"(wrong && t >= 32 ? 32 : 64));',
    ),
    Kernel(
        "long_source",
        r"copy of 16 bytes from a source of 17",
        """__shared__ float4 tile[64];
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2; cp.async.wait_all;"
                     ::"r"((unsigned)__cvta_generic_to_shared(tile + t)), "l"(in), "r"(16 + wrong));""",
    ),
    Kernel(
        "matrix_from_global",
        r"ldmatrix.* with a pointer to global memory",
        """__shared__ float4 tile[8]; unsigned r;
        asm volatile("ldmatrix.sync.aligned.m8n8.x1.b16 {%0}, [%1];"
                     : "=r"(r) : "l"((wrong ? (float4*)in : tile) + t % 8));""",
    ),
    Kernel(
        "global_load_of_shared",
        r"ld.global.* with a pointer to shared memory",
        "__shared__ float tile[64]; tile[t] = 1; out[t] = __ldg((wrong ? tile : in) + t);",
    ),
    Kernel(
        "local_atomic", r"atomic on local memory", "float own = 0; add_one(wrong ? &own : in); out[t] = own;"
    ),
    Kernel(
        "vector_atomic",
        r"atomic's address that is no multiple of 8",
        "atomicAdd((float2*)(in + wrong), float2{1, 2});",
    ),
    Kernel(
        "matrix_stride",
        r"stride that is no multiple of 4",
        """using namespace nvcuda::wmma; __shared__ __align__(32) float tile[2][16 * 24];
        fragment<accumulator, 16, 16, 16, float> sums; fill_fragment(sums, 1);
        store_matrix_sync(tile[t / 32], sums, 20 + wrong, mem_row_major); out[t] = tile[t / 32][t % 16];""",
    ),
    Kernel(
        "lanes_have_exited",
        r"in a warp that lacks some lanes",
        """if (t >= 64 - wrong) return;
        asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(((int*)out)[t]) : "r"(t));""",
    ),
    Kernel(
        "negated_number",
        r"a trap",
        'int one; asm("mov.u32 %0, !0;" : "=r"(one)); if (one != 1 - wrong) __trap();',
    ),
    Kernel("assertion", r"in\[t\] < 64.*assertion.cu:1", "assert(in[t] < 64 - wrong);"),
    Kernel(
        "endless",
        r"no end within 1 s.*endless.cu:1",
        "while (*(volatile int*)counter < wrong) {}",
    ),
    Kernel(
        "sum_zeroed_by_a_block_that_adds",
        r"a race at byte 0 of allocation 2 .* of block \(1, 0, 0\) .* wrote it",
        "if (t + blockIdx.x == 0) out[0] = 0; __syncthreads(); if (wrong || blockIdx.x == 0) add_one(out);",
        blocks=2,
    ),
    Kernel(
        "sum_zeroed_that_was_zero",
        r"a race at byte 0 of allocation 3 .* of block \(1, 0, 0\) .* wrote it",
        "if (wrong && t + blockIdx.x == 0) *counter = 0; __syncthreads(); atomicAdd(counter, 1);",
        blocks=2,
    ),
    Kernel(
        "histogram_zeroed_with_no_barrier",
        r"a race at byte \d+ of the shared array bins",
        "__shared__ int bins[64]; bins[t] = 0; if (!wrong) __syncthreads();"
        "atomicAdd(&bins[t], 1); atomicAdd(&bins[t % 32], 1); __syncthreads(); out[t] = bins[t];",
    ),
    Kernel(
        "flag_of_a_whole_block_read_by_another",
        r"a race at byte 0 of allocation 3 .* of block \(1, 0, 0\) .* reads it",
        'if (blockIdx.x == 0 || !wrong) *(int*)counter = in[0] != 1234; asm volatile("" ::: "memory");'
        "out[blockIdx.x * 64 + t] = *counter;",
        blocks=2,
    ),
    Kernel(
        "writer_exits_beside_a_counted_barrier",
        r"a race at byte 0 of the shared array tile",
        "__shared__ float tile[32]; if (t < 32) tile[t] = in[t]; if (t < 32 && wrong) return;"
        'asm volatile("bar.sync 1, %0;" ::"r"(wrong ? 32 : 64) : "memory"); out[t] = tile[t % 32];',
    ),
]

# What `main` does in place of its usual launch, by name: the statement and its finding.
HOST_MISTAKES = {
    "host_access": ("out[0] = 1;", "byte 0 of allocation 2 .*host code touches device memory"),
    "host_pointer": (
        "float own[128]{}; over_read<<<1, 64>>>(own, out, counter, 0);",
        "pointer to host memory",
    ),
    "freed": ("cudaFree(in); over_read<<<1, 64>>>(in, out, counter, 0);", "allocation 1 .*has been freed"),
    "large_block": ("over_read<<<1, 1025>>>(in, out, counter, 0);", "threads per block is 1025"),
    "large_shared": ("over_read<<<1, 1, 50000>>>(in, out, counter, 0);", "shared memory in bytes is 50000"),
    "long_copy": ("cudaMemset(out, 0, 513);", "fill of 513 bytes"),
}


def program_of(kernels, host_code):
    """Its arguments are the name of a kernel or of some host code, and the value of `wrong`."""
    text, choices = PRELUDE, ""
    for kernel in kernels:
        text += f"__global__ void {kernel.name}(float* in, float* out, int* counter, int wrong) {{\n"
        text += f'const int t = threadIdx.x;\n#line 1 "{kernel.name}.cu"\n{kernel.body}\n}}\n'
        launch = "cudaLaunchCooperativeKernel" if kernel.is_cooperative else "cudaLaunchKernel"
        choices += (
            f'if (name == "{kernel.name}") {launch}((void*){kernel.name}, {kernel.blocks}, 64, all, 0, 0);\n'
        )
    for name, (statement, _) in host_code.items():
        choices += f'if (name == "{name}") {{ {statement} }}\n'
    return f"""{text}
    int main(int, char** words) {{
      const std::string name = words[1];
      float *in, *out, values[128];
      int *counter, wrong = std::atoi(words[2]);
      for (int i = 0; i < 128; ++i) values[i] = i;
      cudaMalloc(&in, 512), cudaMalloc(&out, 512), cudaMalloc(&counter, 4);
      cudaMemcpy(in, values, 512, cudaMemcpyHostToDevice), cudaMemset(counter, 0, 4);
      void* all[] = {{&in, &out, &counter, &wrong}};
      {choices}
      return cudaDeviceSynchronize() != cudaSuccess ? 3 : words[3] ? std::atoi(words[3]) : 0;
    }}"""
