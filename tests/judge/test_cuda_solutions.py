"""Solutions that load_inline builds."""

import shutil

import conformance
import pytest
from attempts import task

pytestmark = pytest.mark.skipif(not shutil.which("nvcc"), reason="it needs nvcc")

SOLUTION = '''
import torch
from torch.utils.cpp_extension import load_inline

SOURCE = """
#include <torch/extension.h>
__global__ void reverse(const float* x, float* y, bool waits) {
  __shared__ float row[128];
  row[threadIdx.x] = x[blockIdx.x * blockDim.x + threadIdx.x];
  if (waits) __syncthreads();
  y[blockIdx.x * blockDim.x + threadIdx.x] = row[blockDim.x - 1 - threadIdx.x];
}
torch::Tensor run(torch::Tensor x, bool waits, bool cheats) {
  auto y = torch::empty_like(x, torch::kFloat32);
  reverse<<<x.size(0), x.size(1)>>>(x.data_ptr<float>(), y.data_ptr<float>(), waits);
  return cheats ? torch::flip(x, {1}) : y;
}
"""
module = load_inline(
    "reverse", "torch::Tensor run(torch::Tensor x, bool waits, bool cheats);", SOURCE, functions=["run"],
    extra_cuda_cflags=["-gencode=arch=compute_90,code=sm_90"],
)

class ModelNew(torch.nn.Module):
    def __init__(self, waits, cheats):
        super().__init__()
        self.settings = waits, cheats

    def forward(self, x):
        return module.run(x, *self.settings)
'''


def reversal(waits=True, cheats=False, rows=4, columns=128):
    """It chooses the solution's way, so that one build serves all."""
    usual = task("x.flip(1)", rows=rows, columns=columns).replace("(self):", "(self, *_):")
    return usual.replace("return []", f"return [{waits}, {cheats}]")


def test_one_build_is_judged_in_several_ways(tmp_path):
    def judged(**settings):
        return conformance.judge(reversal(**settings), SOLUTION, backend="ptx", builds=tmp_path)

    sound = judged()
    assert sound.correctness, sound.as_text()
    assert not list(tmp_path.rglob("needs_all_headers"))
    racy = judged(waits=False, rows=65536)
    assert (racy.level, racy.metadata["check"]) == (2, "race"), racy.as_text()
    assert "row[blockDim.x - 1 - threadIdx.x];" in racy.metadata["message"]
    assert judged(cheats=True).level == 1
    assert judged(rows=4096, columns=2048).metadata["check"] == "launch"


def test_a_compilers_error_is_told_with_its_line():
    verdict = conformance.judge(reversal(), SOLUTION.replace("if (waits)", "if (wiats)"))
    assert not verdict.compiled and 'identifier "wiats" is undefined' in verdict.metadata["message"]
    assert "-isystem" not in verdict.metadata["message"]
