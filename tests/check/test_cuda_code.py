"""check takes CUDA code, with a GPU or without: a bare kernel, an extension, and what torch.compile makes."""

import ctypes
import importlib
import shutil

import conformance
import pytest
import torch
from torch import randn
from torch.utils.cpp_extension import load_inline

from support.building import nvcc
from support.checks import HAS_GPU, cause_of, check_as_given, domain_of, doubled, failure_of, hunted, times

pytestmark = pytest.mark.skipif(shutil.which("nvcc") is None, reason="there is no nvcc")

SOURCE = """#include <cstdio>
enum Fault { none, first_tile_only, no_barrier };
template <Fault fault>
__global__ void row_sums(const float* __restrict__ x, float* y, long count, float factor) {
  __shared__ float parts[32];
  float sum = 0;
  for (int i = threadIdx.x; i < count && (fault != first_tile_only || i < 1024); i += 32)
    sum += x[blockIdx.x * count + i];
  parts[threadIdx.x] = sum;
  if (fault != no_barrier) __syncwarp();
  sum = 0;
  for (int i = 0; i < 32; ++i) sum += ((volatile float*)parts)[i];
  if (threadIdx.x == 0) y[blockIdx.x] = sum * factor;
}
int main() { puts("a program may be around it"); }
"""


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("a folder") / "sums.cu"
    path.write_text(SOURCE)
    return path


def summing(file, fault):
    kernel = conformance.CudaKernel(file, f"row_sums<{fault}>")

    def run(x):
        kernel[len(x), 32](x.contiguous(), y := x.new_empty(len(x)), x.shape[1], 2)
        return y

    return run, lambda x: 2 * x.sum(1), randn(8, 100)


def test_a_bare_kernel_gets_every_case(file):
    domain = domain_of(*summing(file, "none"))
    assert "x.shape[1] 1 to 4,097" in domain and ("races on the interpreter" in domain) == HAS_GPU
    assert "brought on by x.shape[1] = 1,025" in str(hunted(*summing(file, "first_tile_only")))


def test_a_race_that_leaves_the_result_alone_fails_on_a_gpu_too(file):
    failure = failure_of(*summing(file, "no_barrier"))
    assert failure.report["causes"][0]["check"] == "race" and "sums.cu:12" in str(failure)


@pytest.mark.parametrize(
    ("name", "words"),
    [("lacking", "does not compile.*lacking"), ("row_sums", "does not compile"), ("0", "compile")],
)
def test_a_name_that_is_no_kernel_is_told(file, name, words):
    with pytest.raises(conformance.CheckError, match=f"(?s)sums.cu.*{words}"):
        conformance.CudaKernel(file, name)


def test_a_launch_with_the_wrong_arguments_is_told(file):
    launch = conformance.CudaKernel(file, "row_sums<none>")[1, 32]
    for arguments, words in {
        (None, None, 1): "takes 4 arguments, and is given 3",
        (None, None, 1.5, 1): "argument 3 .* takes an int, not float",
        (torch.ones(1), None, 1, 1): "argument 1 .* takes a CUDA tensor",
    }.items():
        with pytest.raises(TypeError, match=words):
            launch(*arguments)
    with pytest.raises(ValueError, match=r"argument 3 .* cannot hold"):
        launch(None, None, 2**63, 1)
    text = str(failure_of(lambda x: launch(x, x, 1, 1), doubled, randn(4).half()))
    assert "points to floats of 4 bytes, and is given torch.float16" in text


EXTENSION = """
#include <ATen/ops/empty_like.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>
__global__ void twice(const float* x, float* y, int count) {
  if (threadIdx.x < count) y[threadIdx.x] = 2 * x[threadIdx.x];
}
at::Tensor run(const at::Tensor& x, int64_t extra) {
  at::Tensor y = at::empty_like(x);
  const cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
  twice<<<1, 128, 0, stream>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.numel() + extra);
  return y;
}
TORCH_LIBRARY(cuda_code, library) {
  library.def("twice(Tensor x, int extra) -> Tensor");
  library.impl("twice", c10::kCUDA, run);
}
"""


def test_an_extension_that_was_loaded_before_the_check(tmp_path, monkeypatch, either_way):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0+PTX")
    if not hasattr(torch.ops.cuda_code, "twice"):
        options = {"build_directory": str(tmp_path), "no_implicit_headers": True, "is_python_module": False}
        load_inline("cuda_code", "", EXTENSION, **options)
    check_as_given(lambda x: torch.ops.cuda_code.twice(x, 0), doubled, randn(100))
    assert cause_of(lambda x: torch.ops.cuda_code.twice(x, 1), doubled, randn(100)) in (
        "guard_pages",
        "canaries",
    )


@pytest.mark.skipif(HAS_GPU, reason="such a library cannot be sent to a worker")
@pytest.mark.parametrize("runtime", ["static", "shared"])
def test_a_library_that_was_loaded_with_ctypes_before_the_check(tmp_path, runtime):
    source = """__global__ void twice(float* x, float* y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }
    extern "C" void run(float* x, float* y) { twice<<<1, 8>>>(x, y); }"""
    built = nvcc(tmp_path, source, "-shared", "-Xcompiler=-fPIC", runtime=runtime)
    library = ctypes.CDLL(str(built))

    def kernel(x):
        y = torch.empty_like(x)
        library.run(ctypes.c_void_p(x.data_ptr()), ctypes.c_void_p(y.data_ptr()))
        return y

    check_as_given(kernel, doubled, randn(8))
    assert cause_of(kernel, doubled, randn(7)) == "guard_pages"


def test_a_compiled_function_is_checked_as_the_kernels_that_a_gpu_gets():
    report = check_as_given(torch.compile(lambda x: x.sin() * 2), lambda x: x.sin() * 2, randn(100))
    assert report["run"]["backend"] == ("cuda" if HAS_GPU else "ptx")


@pytest.mark.gpu
def test_races_are_looked_for_in_a_kernel_that_the_code_does_not_show():
    def kernel(x):
        return getattr(importlib.import_module("support.checks"), "".join(["ti", "mes"]))(x)

    assert "races on the interpreter" in domain_of(kernel, doubled, randn(100), axes={}, strides=False)


@pytest.mark.skipif(HAS_GPU, reason="only a fork has the patched version")
def test_a_build_of_pytorch_for_the_cpu_alone_is_told_what_to_install(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.raises(conformance.CheckError, match=r"needs a build of PyTorch for CUDA.*pip install"):
        check_as_given(times, doubled, randn(8))


@pytest.mark.parametrize("joins", [True, False])
def test_a_wrapper_has_streams_and_a_real_device(joins):
    def kernel(x):
        assert x.device.type == "cuda"
        (side := torch.cuda.Stream()).wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            y = times(x)
        if joins:
            torch.cuda.current_stream().wait_stream(side)
        return y

    if joins:
        check_as_given(kernel, doubled, randn(100), backend="ptx")
    else:
        assert cause_of(kernel, doubled, randn(100), backend="ptx") == "race"
