"""conformance-emulate, and through it the interpreter's detectors."""

import re

import pytest
from ptx_kernels import HOST_MISTAKES, KERNELS, Kernel, program_of

from support.building import nvcc
from support.commands import attempt, emulate
from support.paths import BUILD, ROOT

LACKING = Kernel("lacking", "", 'if (wrong) asm volatile("pmevent 1;");')
SUM_OF_FLOATS = Kernel("sum_of_floats", "", 'asm("mov.f32 %0, 1.0+2.0;" : "=f"(out[t]));')
FEATURES = """
#include <cub/cub.cuh>
#include <cuda_fp16.h>
#include <cstdio>
__constant__ int table[4] = {1, 2, 3, 4};
__device__ int total;
__noinline__ __device__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__global__ void add(int base) {
  int own[8];
  for (int i = 0; i < 8; ++i) own[i] = i * table[i % 4];
  const float two = __low2float(__hadd2(__float2half2_rn(base), __float2half2_rn(base)));
  const int sum = cub::BlockReduce<int, 96>().Sum(own[threadIdx.x % 8] + fibonacci(threadIdx.x % 8) * two);
  if (threadIdx.x == 0) atomicAdd(&total, sum);
}
__global__ void tell() { printf("%s %d %.1f\\n", "total", total, 0.5); }
int main() {
  cudaStream_t stream, side;
  cudaEvent_t event;
  cudaGraph_t graph;
  cudaGraphExec_t ready;
  cudaStreamCreate(&stream), cudaStreamCreate(&side), cudaEventCreate(&event);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  cudaEventRecord(event, stream), cudaStreamWaitEvent(side, event);
  add<<<200, 96, 0, side>>>(1);
  cudaEventRecord(event, side), cudaStreamWaitEvent(stream, event);
  cudaStreamEndCapture(stream, &graph), cudaGraphInstantiate(&ready, graph);
  for (int i = 0; i < 3; ++i) cudaGraphLaunch(ready, stream);
  tell<<<1, 1, 0, stream>>>();
  return cudaStreamSynchronize(stream);
}
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return nvcc(
        tmp_path_factory.mktemp("kernels"),
        program_of([*KERNELS, LACKING, SUM_OF_FLOATS], HOST_MISTAKES),
        architecture=90,
    )


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_a_mistake_is_found_and_its_sound_twin_passes(program, kernel):
    sound, wrong = (emulate("--timeout", "1", program, kernel.name, flag) for flag in "01")
    assert (sound.returncode, sound.stderr) == (0, "")
    assert wrong.returncode == 1
    assert re.search(kernel.finding, wrong.stderr), wrong.stderr


@pytest.mark.parametrize("name", HOST_MISTAKES)
def test_a_mistake_of_the_host_is_found(program, name):
    done = emulate(program, name, "0")
    assert done.returncode == 1
    assert re.search(HOST_MISTAKES[name][1], done.stderr), done.stderr


def test_one_pair_of_lines_is_one_finding_with_a_count(program):
    done = emulate(program, "unrolled", "1")
    assert done.stderr.count("a race at") == 1
    assert "race/unrolled.cu:3, " in done.stderr and " times" in done.stderr


def test_the_programs_own_failure_is_passed_on(program):
    assert emulate(program, "over_read", "0", "42").returncode == 42


def test_a_lacking_instruction_is_named_and_is_no_pass(program):
    done = emulate(program, "lacking", "1")
    assert done.returncode == 2
    assert re.search(r"pmevent.*lacking.cu:1", done.stderr), done.stderr


def test_an_expression_that_is_not_understood_is_refused(program):
    assert emulate(program, "sum_of_floats", "0").returncode == 2


def test_a_program_that_launches_nothing_is_no_pass(program):
    assert emulate(program, "nothing", "0").returncode == 2


@pytest.mark.parametrize(
    ("flags", "options", "advice"),
    [
        (["-Xlinker=-s"], {"runtime": "static"}, "stripped.*-cudart shared"),
        ([], {"code": "sm"}, "holds no PTX.*-arch=sm_80"),
    ],
)
def test_a_build_that_cannot_be_interpreted_is_told_what_to_change(tmp_path, flags, options, advice):
    done = emulate(nvcc(tmp_path, program_of(KERNELS[:1], {}), *flags, **options), "over_read", "0")
    assert done.returncode == 2
    assert re.search(advice, done.stderr), done.stderr


def test_libraries_calls_constants_and_graphs_give_the_right_total(tmp_path):
    built = nvcc(tmp_path, FEATURES)
    of_eight = sum(i * (i % 4 + 1) + 2 * number for i, number in enumerate([0, 1, 1, 2, 3, 5, 8, 13]))
    for options in ([], ["--fast"]):
        done = emulate(*options, built)
        assert (done.returncode, done.stdout) == (0, f"total {3 * 200 * 12 * of_eight} 0.5\n"), done.stderr


def test_a_block_has_less_shared_memory_on_sm_89(tmp_path):
    source = """__global__ void k() {}
    int main() {
      cudaFuncSetAttribute(k, cudaFuncAttributeMaxDynamicSharedMemorySize, 100 << 10); k<<<1, 1>>>();
    }"""
    assert [emulate(nvcc(tmp_path, source, architecture=own)).returncode for own in (80, 89)] == [0, 1]


@pytest.mark.parametrize("barrier", ["__syncthreads();", ""])
def test_example_has_a_race_without_its_barrier(tmp_path, barrier):
    source = (ROOT / "examples/reverse.cu").read_text().replace("__syncthreads();", barrier)
    done = attempt(BUILD / "conformance-emulate", nvcc(tmp_path, source))
    assert (done.returncode != 0, "source.cu:10" in done.stderr) == (not barrier, not barrier)
