"""How long the judge takes: python benchmarks/judging.py [TASKS SOLUTIONS [BUILDS]]

With no folders, it times the build of an extension beside load_inline's. With them, it times each verdict.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import conformance
from conformance.judge.folders import pairs_in

TASK = Path(__file__).parents[1] / "examples/judge/task.py"
SOLUTION = '''
import torch
from torch.utils.cpp_extension import load_inline

SOURCE = """
#include <torch/extension.h>
__global__ void leaky_relu(const float* x, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i] > 0 ? x[i] : 0.01f * x[i];
}
torch::Tensor run(torch::Tensor x) {
  auto y = torch::empty_like(x);
  leaky_relu<<<(x.numel() + 255) / 256, 256>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.numel());
  return y;
}
"""
module = load_inline("leaky_relu", "torch::Tensor run(torch::Tensor x);", SOURCE, functions=["run"])

class ModelNew(torch.nn.Module):
    def forward(self, x):
        return module.run(x)
'''
TIMED = f"import time, torch.utils.cpp_extension; t = time.time(); exec({SOLUTION!r}); print(time.time() - t)"


def time_builds() -> None:
    verdicts = [conformance.judge(TASK, SOLUTION) for _ in range(2)]
    assert all(own.correctness for own in verdicts), verdicts
    first, second = (own.metadata["seconds_to_load"] for own in verdicts)
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"TORCH_EXTENSIONS_DIR": folder, "TORCH_CUDA_ARCH_LIST": "9.0+PTX"}
        usual = float(subprocess.check_output([sys.executable, "-c", TIMED], env=environment))
    print(f"load_inline {usual:.0f} s; the judge {first:.0f} s, then {second:.0f} s: {second / usual:.2f}")


def time_verdicts(tasks: Path, solutions: Path, builds: Path | None = None) -> None:
    conformance.judge(TASK, "")  # It starts the server.
    times = []
    for solution, task in pairs_in(tasks, solutions).items():
        started = time.monotonic()
        own = conformance.judge(task, solution, builds=builds).metadata
        times.append(time.monotonic() - started - own.get("seconds_to_load", 0))
        print(f"{solution}: {own['status']}, {times[-1]:.1f} s", flush=True)
    print(f"the median of {len(times)} verdicts, compilation aside: {statistics.median(times):.1f} s")


if __name__ == "__main__":
    time_verdicts(*map(Path, sys.argv[1:])) if sys.argv[1:] else time_builds()
