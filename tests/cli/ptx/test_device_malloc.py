"""`malloc`, `free`, `new` and `delete` in device code, under conformance-emulate."""

import re

import pytest
from host_programs import Program, source_of

from support.building import nvcc
from support.commands import emulate

PRELUDE = """
#include <cassert>
#line 1 "heap.cu"
__device__ float* held;
__global__ void take(size_t bytes) { held = (float*)malloc(bytes); }
__global__ void put(int at) { held[at] = 1; }
__global__ void get(float* x, int at) { *x = held[at]; }
__global__ void give_back(int at = 0) { free(held + at); }
__global__ void free_this(float* x) { free(x); }
__global__ void expect_room(size_t bytes, bool is_there) {
  void* volatile own = malloc(bytes); assert((own != nullptr) == is_there); free(own); }
__global__ void in_a_loop(float* x, int frees_at) {
  volatile float* own = (float*)malloc(4);
  _Pragma("unroll 1") for (int i = 0; i < 4; ++i) { *own = i; if (i == frees_at) free((void*)own); } }
__global__ void of_the_block(float* x, bool waits) {
  __shared__ float* own;
  if (threadIdx.x == 0) own = (float*)malloc(256);
  __syncthreads(); own[threadIdx.x] = x[threadIdx.x];
  if (waits) __syncthreads();
  if (threadIdx.x == 63) free(own); }
struct Shape { __device__ virtual ~Shape() {} __device__ virtual float area() const = 0; };
struct Square : Shape {
  float* sides;
  __device__ Square(int count) : sides(new float[count]) { sides[0] = 3, sides[count - 1] = 4; }
  __device__ ~Square() { delete[] sides; }
  __device__ float area() const { return sides[0] * sides[2]; } };
__global__ void objects(int count) {
  Shape* volatile own = new Square(count); assert(own->area() == 12); delete own; }
struct alignas(64) Line { char bytes[64]; };
__global__ void aligned(bool by_new) {
  Line* volatile own = by_new ? new Line : (Line*)malloc(64); assert((size_t)own % 64 == 0); delete own; }
"""

PROGRAMS = [
    Program(
        "overrun",
        "0 bytes past the end of 20 bytes from malloc at heap.cu:2: illegal write.*heap.cu:3",
        "take<<<1, 1>>>(20); put<<<1, 1>>>(4 + wrong);",
    ),
    Program(
        "unwritten",
        "depends on unwritten memory.*byte 4 of 8 bytes from malloc",
        "take<<<1, 1>>>(8); put<<<1, 1>>>(0); get<<<1, 1>>>(x, wrong);",
    ),
    Program(
        "freed_earlier",
        "which has been freed: illegal write",
        "take<<<1, 1>>>(8); if (wrong) give_back<<<1, 1>>>(); put<<<1, 1>>>(0);",
    ),
    Program(
        "freed_in_this_launch", "which has been freed: illegal write", "in_a_loop<<<2, 64>>>(x, 3 - wrong);"
    ),
    Program(
        "freed_twice",
        "which has been freed: a free of what is not the start of a live allocation",
        "take<<<1, 1>>>(8); give_back<<<1, 1 + wrong>>>();",
    ),
    Program("freed_inside", "byte 4 of 8 bytes.*a free of", "take<<<1, 1>>>(8); give_back<<<1, 1>>>(wrong);"),
    Program("freed_by_a_kernel", "from cudaMalloc.*a free of", "free_this<<<1, 1>>>(wrong ? x : nullptr);"),
    Program(
        "freed_too_early",
        "a race at .*heap.cu:17 writes it.*heap.cu:15",
        "of_the_block<<<3, 64>>>(x, !wrong);",
    ),
    Program(
        "freed_on_another_stream",
        "give_back at heap.cu:5.* writes it, and put",
        "take<<<1, 1, 0, a>>>(8); put<<<1, 1, 0, a>>>(0); give_back<<<1, 1, 0, wrong ? b : a>>>();",
    ),
    Program(
        "fetched_by_the_host",
        "cannot reach memory from a kernel's malloc",
        """float *there, own; take<<<1, 1>>>(8); put<<<1, 1>>>(0); cudaMemcpyFromSymbol(&there, held, 8);
        cudaMemcpy(&own, wrong ? there : x, 4, to_host);""",
    ),
    Program("with_new", "0 bytes past the end of 8 bytes from malloc", "objects<<<2, 40>>>(3 - wrong);"),
    Program("over_aligned", "a failed assertion", "aligned<<<1, 4>>>(!wrong);"),
    Program(
        "exhausted",
        "a failed assertion",
        """size_t limit = 0; if (!wrong) cudaDeviceSetLimit(cudaLimitMallocHeapSize, 32 << 20);
        cudaDeviceGetLimit(&limit, cudaLimitMallocHeapSize); expect_room<<<1, 1>>>(limit + 1, false);
        for (int i = 0; i < 4; ++i) expect_room<<<1, 1>>>(9 << 20, true);""",
    ),
    Program(
        "leaked",
        "illegal write.*at address 0x0",
        """for (int i = 0; i < 12; ++i) { take<<<1, 1>>>(1 << 20); put<<<1, 1>>>(0);
        if (!wrong) give_back<<<1, 1>>>(); }""",
    ),
    Program(
        "limit_set_late",
        "cannot change once a kernel has used malloc",
        """take<<<1, 1>>>(8); if (!wrong) cudaDeviceReset();
        cudaDeviceSetLimit(cudaLimitMallocHeapSize, 1 << 24);""",
    ),
]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return nvcc(tmp_path_factory.mktemp("heap"), PRELUDE + source_of(PROGRAMS), "-g")


@pytest.mark.parametrize("own", PROGRAMS, ids=lambda own: own.name)
def test_a_mistake_is_found_and_the_sound_form_passes(program, own):
    sound, wrong = (emulate(program, own.name, flag) for flag in "01")
    assert (sound.returncode, sound.stderr) == (0, "")
    assert wrong.returncode == 1
    assert re.search(own.finding, wrong.stderr), wrong.stderr
