"""Doubles 0 to 99 with a library's kernel, and prints the sum. Its second argument is how far it overruns."""

import sys

import numpy
import torch

COUNT = 100 + int(sys.argv[2])
SOURCE = """
extern "C" __global__ void twice(const float* x, float* y, int count) {
  if (threadIdx.x < count) y[threadIdx.x] = 2 * x[threadIdx.x];
}
"""


def with_cupy():
    import cupy

    x = cupy.arange(100, dtype=cupy.float32)
    cupy.RawKernel(SOURCE, "twice")((1,), (128,), (x, y := cupy.empty_like(x), cupy.int32(COUNT)))
    return y


def with_numba_cuda():
    from numba import cuda

    @cuda.jit
    def twice(x, y):
        i = cuda.threadIdx.x
        if i < COUNT:
            y[i] = 2 * x[i]

    x = cuda.to_device(numpy.arange(100, dtype=numpy.float32))
    twice[1, 128](x, y := cuda.device_array_like(x))
    return y.copy_to_host()


def with_tilelang():
    import tilelang
    import tilelang.language as lang

    @lang.prim_func
    def twice(x: lang.Tensor((100,), "float32"), y: lang.Tensor((100,), "float32")):
        with lang.Kernel(1, threads=128):
            i = lang.get_thread_binding()
            if i < COUNT:
                y[i] = 2 * x[i]

    x = torch.arange(100.0, device="cuda")
    tilelang.compile(twice, pass_configs={"tl.disable_safe_memory_legalize": True})(
        x, y := torch.empty_like(x)
    )
    return y


def with_tvm_ffi():
    import tvm_ffi.cpp

    launcher = """void run(tvm::ffi::TensorView x, tvm::ffi::TensorView y, int count) {
      twice<<<1, 128>>>((float*)x.data_ptr(), (float*)y.data_ptr(), count);
    }"""
    module = tvm_ffi.cpp.load_inline("twice", cuda_sources=SOURCE + launcher, functions=["run"])
    x = torch.arange(100.0, device="cuda")
    module.run(x, y := torch.empty_like(x), COUNT)
    return y


print(float(globals()[f"with_{sys.argv[1]}"]().sum()))
