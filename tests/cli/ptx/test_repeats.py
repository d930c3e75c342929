"""A repeated launch is replayed, and hides nothing. Each mistake comes after the replays have begun."""

import re

import pytest
from host_programs import Program, source_of

from support.building import nvcc
from support.commands import emulate

PRELUDE = """
#include <cassert>
#include <cstdio>
#include <ctime>
#define OFTEN for (int i = 0; i < 8; ++i)
#line 1 "repeated.cu"
__global__ void look_up(const int* places, float* y) { y[places[threadIdx.x]] = 1; }
__global__ void hand_on(float* x, float* y) { if (threadIdx.x == 0) *x = 2; if (threadIdx.x == 32) *y = *x; }
__global__ void copy_each(const float* x,
  float* y) { const float own = x[2 * threadIdx.x];
  y[2 * threadIdx.x] = own; }
__global__ void expect(const float* x, float value) { assert(x[threadIdx.x] == value); }
__global__ void tell() { printf("."); }
__global__ void slow(const float* x, float* sums) {
  float sum = 0; for (int i = 0; i < 100000; ++i) sum += x[i % 64]; atomicAdd(sums + threadIdx.x, sum); }
__global__ void time_it(long long* ticks) { const long long start = clock64(); *ticks = clock64() - start; }
"""

PROGRAMS = [
    Program(
        "other_input",
        "past the end of allocation 2",
        """OFTEN look_up<<<1, 1>>>((int*)x, y);
        const int place = 63 + wrong; cudaMemcpy(x, &place, 4, to_device); look_up<<<1, 1>>>((int*)x, y);""",
    ),
    Program(
        "input_changed_by_the_host",
        "past the end of allocation 2",
        """int* const place = (int*)pinned; *place = 0; OFTEN look_up<<<1, 1>>>(place, y);
        cudaDeviceSynchronize(); *place = 63 + wrong; look_up<<<1, 1>>>(place, y);""",
    ),
    Program(
        "same_bytes_but_unwritten",
        "depends on unwritten memory",
        """const unsigned poison = 0x7B5D7AE3; cudaMemcpy(x, &poison, 4, to_device);
        OFTEN twice<<<1, 1>>>(x, y);
        if (wrong) cudaMemcpy(x, fresh, 4, cudaMemcpyDeviceToDevice); twice<<<1, 1>>>(x, y);""",
    ),
    Program(
        "write_that_now_changes_something",
        "a race at byte 0 of allocation 1 .*in hand_on",
        """fill<<<1, 1>>>(x); OFTEN hand_on<<<1, 64>>>(x, y); if (wrong) cudaMemset(x, 0, 4);
        hand_on<<<1, 64>>>(x, y);""",
    ),
    Program(
        "freed_input",
        "which has been freed: illegal read",
        "OFTEN twice<<<1, 64>>>(x, y); if (wrong) cudaFree(x); twice<<<1, 64>>>(x, y);",
    ),
    Program(
        "after_other_work",
        "copy_each at repeated.cu:4.* reads it, and a fill by",
        """OFTEN copy_each<<<1, 32, 0, a>>>(x, y); cudaDeviceSynchronize();
        cudaMemsetAsync(x + 63 - wrong, 0, 4, b); copy_each<<<1, 32, 0, a>>>(x, y);""",
    ),
    Program(
        "before_a_write",
        "a fill by .* writes it, and copy_each at repeated.cu:4.* reads it",
        """OFTEN copy_each<<<1, 32, 0, a>>>(x, y); cudaDeviceSynchronize();
        copy_each<<<1, 32, 0, a>>>(x, y); cudaMemsetAsync(x + 63 - wrong, 0, 4, b);""",
    ),
    Program(
        "before_a_read",
        "twice at .* reads it, and copy_each at repeated.cu:5.* writes it",
        """OFTEN copy_each<<<1, 32, 0, a>>>(x, y); cudaDeviceSynchronize();
        copy_each<<<1, 32, 0, a>>>(x, y); twice<<<1, 1, 0, b>>>(y + 63 - wrong, fresh);""",
    ),
    Program(
        "beside_itself",
        "fill at .* writes it, and fill at .* writes it",
        "OFTEN fill<<<1, 64, 0, a>>>(x); fill<<<1, 64, 0, wrong ? b : a>>>(x);",
    ),
    Program(
        "not_awaited_by_the_host",
        "reads it on the host, and has not waited for fill",
        """OFTEN fill<<<1, 64, 0, a>>>(managed); cudaDeviceSynchronize();
        fill<<<1, 64, 0, a>>>(managed); if (!wrong) cudaDeviceSynchronize(); look_at(managed, 64);""",
    ),
    Program(
        "started_early",
        "has started early and not yet waited",
        """OFTEN { produce<<<1, 64, 0, a>>>(x, y); cudaDeviceSynchronize(); start_early(x, fresh, !wrong);
                   cudaDeviceSynchronize(); }
        produce<<<1, 64, 0, a>>>(x, y); start_early(x, fresh, !wrong);""",
    ),
    Program(
        "released_its_successor",
        "has started early and not yet waited",
        """OFTEN produce<<<1, 64, 0, a>>>(x, y); cudaMemsetAsync(fresh, 0, 256, a); cudaDeviceSynchronize();
        produce<<<1, 64, 0, a>>>(x, y); start_early(fresh, y, !wrong);""",
    ),
    Program(
        "writes_land",
        "depends on unwritten memory",
        """OFTEN { cudaMemcpy(y, fresh, 256, cudaMemcpyDeviceToDevice); fill<<<1, 64>>>(y, 64 - wrong); }
        twice<<<1, 64>>>(y, fresh); expect<<<1, 63>>>(fresh, 4); OFTEN count<<<1, 1>>>(x);
        expect<<<1, 1>>>(x, 8);""",
    ),
]
OTHERS = [
    Program("printing", "", "OFTEN tell<<<1, 1>>>();"),
    Program("racing", "", "OFTEN { cudaMemset(x, 0, 4); hand_on<<<1, 64>>>(x, y); }"),
    Program(
        "clocks",
        "",
        """OFTEN { long long own = 0; cudaMemset(x, 0, 8); time_it<<<1, 1>>>((long long*)x);
                   cudaMemcpy(&own, x, 8, to_host); printf("%lld\\n", own); }""",
    ),
    Program(
        "timing",
        "",
        """fill<<<1, 64>>>(x);
        for (const int rounds : {1, 100}) {
          const std::clock_t start = std::clock();
          for (int i = 0; i < rounds; ++i) {
            cudaMemset(fresh, i, 16384), cudaMemset(y, 0, 256); slow<<<2, 64>>>(x, y);
            expect<<<1, 64>>>(y, 4e5);
          }
          printf("%ld\\n", std::clock() - start);
        }""",
    ),
]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return nvcc(
        tmp_path_factory.mktemp("repeats"), PRELUDE + source_of(PROGRAMS + OTHERS), "-g", architecture=90
    )


@pytest.mark.parametrize("own", PROGRAMS, ids=lambda own: own.name)
def test_a_mistake_is_found_and_the_sound_form_passes(program, own):
    sound, wrong = (emulate(program, own.name, flag) for flag in "01")
    assert (sound.returncode, sound.stderr) == (0, "")
    assert wrong.returncode == 1
    assert re.search(own.finding, wrong.stderr), wrong.stderr


def test_each_launch_prints(program):
    assert emulate(program, "printing", "0").stdout == 8 * "."


def test_each_launch_counts_its_findings(program):
    assert "race/repeated.cu:2, 8 times" in emulate(program, "racing", "0").stderr


def test_a_replay_reads_the_clock_as_the_interpreter_does(program):
    ticks = emulate(program, "clocks", "0").stdout.split()
    assert ticks == 8 * ticks[:1] and int(ticks[0]) > 0


@pytest.mark.parametrize("options", [[], ["--fast"]])
def test_a_timing_loop_costs_a_few_launches(program, options):
    done = emulate(*options, program, "timing", "0")
    assert done.returncode == 0, done.stderr
    of_one, of_a_hundred = map(int, done.stdout.split())
    assert of_a_hundred < 15 * of_one
