"""A small case of gated_add, and implementations of it."""

# Text that breaks a report unless it is escaped.
HOSTILE = "<img src=x onerror=alert(1)> ]]> & \"q\" 'q' `c` | *b* [l](u) $(id) \x1b[2J\x07\n\ufffe@all"

NUMPY_GATED_ADD = """
import ctypes, os, time
import numpy as np
from math import *
DEVICE = "cpu"
def gated_add(inputs, outputs, attrs):
    x, y, gate = (np.asarray(inputs[name]) for name in ("X", "Y", "gate"))
    out = np.asarray(outputs["output"])
    out[...] = x + y * gate
"""

# Sound, but for the widths that it names.
CUDA_GATED_ADD = """#include <conformance/kernel.cuh>
__global__ void kernel(const float* x, const float* y, const float* gate, float* out, int count, int width) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  float result = __fadd_rn(x[i], __fmul_rn(y[i], gate[i / width]));
  if (width == 1000)
    asm volatile("pmevent 1;");
  while (width == 9 && *(volatile const float*)x < 10) {}
  if (width == 10) result += 0 * x[i + 1];
  if (width == 11) out[(i + 32) % count] = 0;
  out[i] = result;
}
static void gated_add(const conformance::CallView& call) {
  const auto x = call.input("X");
  kernel<<<(x.size() + 63) / 64, 64, 0, static_cast<cudaStream_t>(call.stream())>>>(
      x.data<float>(), call.input("Y").data<float>(), call.input("gate").data<float>(),
      call.output("output").data<float>(), x.size(), x.extent(-1));
}
CONFORMANCE_PLUGIN("plain",
    conformance::describe_operator<gated_add>("gated_add", CONFORMANCE_PROMISE_GRAPH_CAPTURE))
"""


def gated_add_case(name="small", width=8, **extra):
    def tensor(columns):
        return {"dtype": "float32", "shape": [4, columns], "fill": {"uniform": [-3, 3]}}

    return {"name": name, "inputs": {"X": tensor(width), "Y": tensor(width), "gate": tensor(1)}, **extra}
