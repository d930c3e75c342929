"""Programs run as they were built: with the static runtime, the driver API or NVRTC."""

import re

import pytest

from support.building import nvcc
from support.commands import emulate

PART = """
__global__ void fill(int* x) { x[threadIdx.x] = 7; }
extern "C" void part(int* x, int count) { fill<<<1, count>>>(x); }
"""

STATIC = """
#include <cstdlib>
#include <dlfcn.h>
extern "C" void part(int*, int);
__global__ void twice(int* x) { x[threadIdx.x] *= 2; }
int main(int, char** words) {
  int *x, last = 0;
  cudaMalloc(&x, 16);
  auto* fill = words[2] ? (decltype(&part))dlsym(dlopen(words[2], RTLD_NOW), "part") : part;
  fill(x, atoi(words[1]));
  twice<<<1, 4>>>(x);
  cudaMemcpy(&last, x + 3, 4, cudaMemcpyDeviceToHost);
  return last;
}
"""


def test_a_program_and_its_libraries_may_each_have_the_static_runtime(tmp_path):
    library = nvcc(tmp_path, PART, "-shared", "-Xcompiler=-fPIC", runtime="static").read_bytes()
    for name in ("libpart.so", "later.so"):
        (tmp_path / name).write_bytes(library)
    built = nvcc(tmp_path, STATIC, "-L.", "-lpart", f"-Xlinker=-rpath={tmp_path}", runtime="static")
    for loaded in ([], [tmp_path / "later.so"]):
        assert emulate(built, "4", *loaded).returncode == 14
        done = emulate(built, "5", *loaded)
        assert done.returncode == 1 and re.search("past the end.*source.cu:2, in fill", done.stderr)


DRIVER = r"""
#include <cuda.h>
#include <nvrtc.h>
#include <string>
#include <vector>
const char* source = "__device__ int step; extern \"C\" __global__ void count(int* x) {\n"
                     "  x[threadIdx.x] += step * threadIdx.x;\n}";
int main(int, char** words) {
  const std::string mode = words[1];
  const char* options[] = {"-arch=sm_80", "-lineinfo"};
  nvrtcProgram program; size_t bytes;
  nvrtcCreateProgram(&program, source, "made.cu", 0, nullptr, nullptr);
  nvrtcCompileProgram(program, 2, options);
  nvrtcGetCUBINSize(program, &bytes);
  std::vector<char> image(bytes);
  nvrtcGetCUBIN(program, image.data());

  CUcontext context; CUmodule module; CUfunction kernel; CUdeviceptr x, step; CUstream stream;
  cuInit(0); cuDevicePrimaryCtxRetain(&context, 0); cuCtxSetCurrent(context);
  cuModuleLoadData(&module, image.data());
  image.assign(bytes, 0);
  if (cuModuleGetFunction(&kernel, module, "other") != CUDA_ERROR_NOT_FOUND) return 99;
  cuModuleGetFunction(&kernel, module, "count");
  cuModuleGetGlobal(&step, nullptr, module, "step");
  cuMemsetD32(step, 5, 1);
  cuMemAlloc(&x, 16);
  if (mode != "unwritten") cuMemsetD32(x, 1, 4);
  cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
  cuCtxSynchronize();

  decltype(&cuLaunchKernel) launch;
  cuGetProcAddress("cuLaunchKernel", (void**)&launch, 12000, 0, nullptr);
  size_t size = sizeof(x);
  void* arguments[] = {&x};
  void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &x, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, nullptr};
  launch(kernel, 1, 1, 1, mode == "overrun" ? 5 : 4, 1, 1, 0, stream, arguments, nullptr);
  cuLaunchKernel(kernel, 1, 1, 1, 4, 1, 1, 0, stream, nullptr, extra);
  if (mode != "race") cuStreamSynchronize(stream);
  int last = 0;
  cuMemcpyDtoH(&last, x + 12, 4);
  return last;
}
"""


@pytest.fixture(scope="module")
def driven(tmp_path_factory):
    return nvcc(tmp_path_factory.mktemp("driver"), DRIVER, "-lcuda", "-lnvrtc")


def test_the_driver_api_runs_what_nvrtc_has_compiled(driven):
    done = emulate(driven, "sound")
    assert (done.returncode, "finding" in done.stderr) == (31, False), done.stderr


@pytest.mark.parametrize(
    ("mode", "check"), [("overrun", "guard_pages"), ("race", "race"), ("unwritten", "unwritten")]
)
def test_the_detectors_watch_the_driver_api(driven, mode, check):
    done = emulate(driven, mode)
    assert done.returncode == 1 and re.search(rf"{check}/\S*made.cu:2", done.stderr), done.stderr
