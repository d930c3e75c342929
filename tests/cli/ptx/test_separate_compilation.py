"""Programs that are built with -rdc=true, under conformance-emulate."""

import re

import pytest

from support.building import nvcc
from support.commands import emulate

# Both files have a static function, a static variable and a string of the same names, and share a template.
COMMON = """
#include <cstdio>
#include <cstdlib>
template <class T> __device__ T calls = 0;
template <class T> __noinline__ __device__ T counted(T value) { atomicAdd(&calls<T>, 1); return value; }
static __noinline__ __device__ int own_number() { return NUMBER; }
static __device__ int own_variable = 10 * NUMBER;
extern __shared__ int scratch[];
"""
PART = f"""#define NUMBER 1{COMMON}
#line 1 "part.cu"
__device__ int table[4] = {{1, 2, 3, 4}};
__constant__ int factor = 1;
__managed__ int total;
__device__ int look_up(int at) {{ return table[at]; }}
__device__ int (*hook)(int) = look_up;
__device__ void tell() {{ printf("part %d %d %d\\n", counted(own_number()), own_variable, scratch[0]); }}
__global__ void of_the_part() {{ total += 100; }}
void set_own() {{ const int value = 11; cudaMemcpyToSymbol(own_variable, &value, 4); }}
"""
MAIN = f"""#define NUMBER 2{COMMON}
#line 1 "main.cu"
extern __device__ int table[4], (*hook)(int);
extern __constant__ int factor;
extern __managed__ int total;
__device__ int look_up(int at);
__device__ void tell();
__global__ void of_the_part();
void set_own();
__global__ void run(int at) {{
  table[0] = scratch[0] = 7, tell(), printf("main %d %d\\n", counted(own_number()), own_variable);
  total = factor * (look_up(at) + hook(0)) + calls<int>;
}}
__global__ void parent() {{ of_the_part<<<1, 1>>>(); }}
int main(int, char** words) {{
  const int three = 3, at = atoi(words[1]);
  cudaMemcpyToSymbol(factor, &three, 4), set_own(), run<<<1, 1, 4>>>(at), of_the_part<<<1, 1>>>();
  if (at == 0) parent<<<1, 1>>>();
  if (cudaDeviceSynchronize() == cudaSuccess) printf("%d\\n", total);
}}
"""


def built(folder, part, main, code="compute"):
    nvcc(folder, part, "-dc", code=code).rename(folder / "part.o")
    return nvcc(folder, main, "-rdc=true", "part.o")


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return built(tmp_path_factory.mktemp("separate"), PART, MAIN)


def test_functions_and_variables_are_shared_and_static_ones_are_not(program):
    done = emulate(program, "3")
    assert (done.returncode, done.stdout) == (0, f"part 1 11 7\nmain 2 20\n{3 * (4 + 7) + 2 + 100}\n"), (
        done.stderr
    )


def test_a_finding_names_the_line_in_the_other_file(program):
    done = emulate(program, "4")
    assert done.returncode == 1
    assert re.search("0 bytes past the end of the variable table.*part.cu:4, in run", done.stderr), (
        done.stderr
    )


def test_a_launch_from_a_kernel_is_no_pass(program):
    done = emulate(program, "0")
    assert done.returncode == 2 and "lacks" in done.stderr, done.stderr


def test_what_an_object_without_ptx_holds_is_named(tmp_path):
    part = "__device__ int value; __device__ int get() { return 1; } __global__ void other() {}"
    main = """extern __device__ int value; __device__ int get(); __global__ void other();
    __global__ void run(char which) { if (which == 'v') value = 1; if (which == 'f' && get() == 0) __trap(); }
    int main(int, char** words) { run<<<1, 1>>>(*words[1]); if (*words[1] == 'k') other<<<1, 1>>>(); }"""
    program = built(tmp_path, part, main, code="sm")
    assert emulate(program, "nothing").returncode == 0
    for which, words in {
        "v": "with value",
        "f": "the function get",
        "k": "for other, .*holds no PTX",
    }.items():
        done = emulate(program, which)
        assert done.returncode == 2 and re.search(words, done.stderr), done.stderr
