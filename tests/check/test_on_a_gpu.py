"""Streams, graphs, devices and CUDA extensions."""

import conformance
import pytest
import torch
from torch.utils.cpp_extension import load_inline

from support.checks import cause_of, check_as_given, checks_of_example, doubled, failure_of, times

pytestmark = pytest.mark.gpu

ROWS = {"x": ("rows", None)}


def test_streams_and_graphs_are_checked():
    checks = checks_of_example(check_as_given(times, doubled, torch.randn(8, 16, device="cuda"), axes=ROWS))
    for name in ("stream_order", "early_start", "side_stream", "graph_replay", "graph_lifetime", "row_alone"):
        assert checks[name]["status"] == "pass", checks[name]


def test_work_on_another_stream_fails():
    def kernel(x):
        with torch.cuda.stream(torch.cuda.default_stream()):
            return times(x)

    report = failure_of(kernel, doubled, torch.randn(64)).report
    checks = checks_of_example(report)
    assert checks["stream_order"]["status"] == "fail", checks


def test_a_call_that_cannot_be_captured_has_not_failed():
    def waits(x):
        return times(x) if x.numel() + x.isnan().sum().item() else x

    def declines(x):
        if torch.cuda.is_current_stream_capturing():
            torch.cuda.synchronize()
        return times(x)

    for kernel in (waits, declines):
        assert (
            checks_of_example(check_as_given(kernel, doubled, torch.randn(8)))["graph_replay"]["status"]
            == "skip"
        )


def test_a_graph_that_does_not_replay_fails_unless_that_is_declared():
    state = {}

    def with_tickets(x):
        """The host counts along with the device, which a replay does not."""
        counter = state.setdefault("counter", torch.zeros((), device="cuda"))
        state["count"] = state.get("count", 0) + 1
        return x * (2 + (counter.add_(1) - state["count"]))

    assert cause_of(with_tickets, doubled, torch.randn(8), keep="x") == "graph_replay"
    check_as_given(with_tickets, doubled, torch.randn(8), keep="x", graphs=False)


def test_a_tensor_on_the_cpu_beside_one_on_the_gpu_stays_there():
    def kernel(x, scale):
        return x * float(scale.numpy()[0])

    example = torch.randn(8, device="cuda"), torch.tensor([3.0, 1])[:1]
    check_as_given(kernel, lambda x, scale: x * scale.to(x.device), example, keep="scale")


def test_code_for_the_cpu_is_not_called_wrong():
    with pytest.raises(conformance.CheckError, match='backend="cpu"'):
        check_as_given(lambda x: x * torch.full((8,), 2.0), doubled, torch.randn(8))


def test_the_callers_settings_of_cuda_reach_the_kernel(monkeypatch):
    example = torch.randn(64, 64, device="cuda"), torch.randn(64, 64, device="cuda")
    options = {"keep": ["a", "b"]}
    with monkeypatch.context() as patch:
        patch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
        failure = failure_of(torch.mm, lambda a, b: a @ b, example, **options)
        assert "sent to the worker" not in str(failure)
    check_as_given(torch.mm, lambda a, b: a @ b, example, **options)
    with torch.autocast("cuda"):
        check_as_given(lambda a, b: (a @ b).softmax(0), lambda a, b: (a @ b).softmax(0), example, **options)
    with torch.device("cuda"):
        check_as_given(lambda x: x * torch.full((8,), 2.0), doubled, torch.randn(8))


CUDA = """
#include <ATen/core/Tensor.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>
__global__ void twice(const float* x, float* y, int count) {
  if (threadIdx.x < count) y[threadIdx.x] = 2 * x[threadIdx.x];
}
at::Tensor run(const at::Tensor& x) {
  if (x.numel() > 32) return x.add(x);
  at::Tensor y = x.new_empty(x.sizes());
  twice<<<1, 32, 0, c10::cuda::getCurrentCUDAStream()>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.numel());
  return y;
}
TORCH_LIBRARY(on_gpu, library) { library.def("twice(Tensor x) -> Tensor"); }
TORCH_LIBRARY_IMPL(on_gpu, CUDA, library) { library.impl("twice", run); }
"""


def test_an_extension_that_falls_back_to_pytorch_is_no_pass(tmp_path):
    load_inline(
        "on_gpu", "", CUDA, build_directory=str(tmp_path), no_implicit_headers=True, is_python_module=False
    )
    check_as_given(lambda x: torch.ops.on_gpu.twice(x), doubled, torch.randn(20))
    with pytest.raises(conformance.CheckError, match=r"can reach torch\.ops\.on_gpu\.twice"):
        check_as_given(lambda x: torch.ops.on_gpu.twice(x), doubled, torch.randn(40))
