"""The forms that a kernel and its arguments may take, and what is said when they cannot be used."""

import ctypes
import importlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import conformance
import pytest
import torch
from conftest import failed_checks, failure_of
from torch.nn import functional

FACTOR = 2


def doubled(x):
    return x * FACTOR


def test_a_module_is_checked_with_its_weights_and_left_as_it_was():
    module = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8))
    conformance.check(module, module, torch.randn(16, 8), axes={"input": ("batch", None)})
    assert module[1].num_batches_tracked == 0
    assert not module[1].running_mean.any()
    failure_of(torch.nn.Sequential(torch.nn.Linear(8, 8), module[1]), module, torch.randn(16, 8))


def test_the_kernel_is_sent_as_it_is_now(monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "FACTOR", 3)
    failure_of(doubled, lambda x: x * 2, torch.randn(8))


def test_scalars_keywords_nested_tensors_and_several_outputs():
    def function(parts, scale, mode):
        return {"sum": (parts[0] + parts[1]) * scale, "best": parts[0].argmax() if mode == "max" else None}

    example = {"parts": [torch.randn(8), torch.randn(8)], "scale": 0.1, "mode": "max"}
    conformance.check(function, function, example)
    failure_of(lambda **given: function(**given | {"scale": 0.1001}), function, example)


def test_a_strided_example_keeps_its_layout_at_every_size():
    def needs_its_layout(x):
        if x.stride(0) != 1 or x.stride(1) != len(x) + 3:
            raise RuntimeError(f"strides of {x.stride()}")
        return x * 2

    x = torch.randn(5, 9)[:, :6].t()
    conformance.check(needs_its_layout, doubled, x, axes={"x": ("rows", None)})
    failure_of(lambda x: x.as_strided(x.shape, (5, 1)) * 2, doubled, x)
    assert "inputs_unchanged" in failed_checks(failure_of(lambda x: x.mul_(2), doubled, x).report)


def test_results_in_place():
    def write(x, out):
        torch.mul(x, 2, out=out)

    def update(x):
        x.mul_(2)

    x = torch.randn(4, 8)
    conformance.check(write, doubled, x)
    conformance.check(update, lambda x: x.mul_(2), x)
    conformance.check(update, doubled, x, overwrites="x")
    assert "inputs_unchanged" in failed_checks(failure_of(lambda x: x.mul_(2), doubled, x).report)
    assert "values" in failed_checks(failure_of(lambda x: None, lambda x: x.mul_(2), x).report)
    assert "outputs_written" in failed_checks(
        failure_of(lambda x, out: write(x[1:], out[1:]), doubled, x).report
    )


def softmax_with_gradient(factor):
    class Softmax(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(y := x.softmax(-1))
            return y

        @staticmethod
        def backward(context, incoming):
            (y,) = context.saved_tensors
            return y * (incoming - factor * (incoming * y).sum(-1, keepdim=True))

    return lambda x: Softmax.apply(x)


def test_a_backward_pass_is_held_to_the_references_autograd():
    x = torch.randn(4, 32)
    conformance.check(softmax_with_gradient(1), lambda x: x.softmax(-1), x, backward=True, shrink=False)
    report = failure_of(softmax_with_gradient(1.001), lambda x: x.softmax(-1), x, backward=True).report
    assert {case["op"] for case in report["cases"] if case["status"] == "fail"} == {"backward"}


@pytest.mark.filterwarnings("error::conformance.CheckWarning")
def test_pytorchs_own_gradients_pass():
    def block(x, weight, scale):
        return functional.gelu(functional.layer_norm(x @ weight, [8], scale))[:, 1:].relu()

    conformance.check(
        block, block, (torch.randn(4, 8), torch.randn(8, 8), torch.randn(8)), backward=True, shrink=False
    )


def test_a_failure_tells_its_cause_and_leaves_a_small_reproducer():
    def wrong_above_100(x):
        return doubled(x.clamp(max=100))

    failure = failure_of(wrong_above_100, doubled, torch.randn(8, 100), shrink=True)
    assert isinstance(failure, AssertionError)
    assert "Cause 1 of 1" in str(failure)
    assert "still fails with x[1, 1]" in str(failure)
    command = shlex.split(re.search(r"reproduce: (.*shrunk.*)", str(failure))[1])
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    assert (
        subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True, check=False).returncode
        == 1
    )
    assert (
        conformance.check(doubled, doubled, torch.randn(8, 100), cases=[command[1]])["summary"]["pass"] == 1
    )
    shutil.rmtree(failure.folder)


@pytest.mark.parametrize(
    ("mishap", "check"), [(lambda: ctypes.string_at(0), "crash"), (lambda: time.sleep(100), "timeout")]
)
def test_a_kernel_that_crashes_or_hangs_fails_its_own_case(mishap, check):
    def kernel(x):
        if x.isnan().any():
            mishap()
        return x * 2

    report = failure_of(kernel, doubled, torch.randn(8), backend="cpu", timeout=1).report
    assert failed_checks(report) == {check}
    assert report["summary"]["fail"] == 1


def test_sizes_that_the_kernel_refuses_are_told_and_never_passed():
    def whole_vectors(x):
        assert len(x) % 8 == 0, "whole vectors only"
        return x * 2

    with pytest.warns(conformance.CheckWarning, match="did not run.*whole vectors only"):
        conformance.check(whole_vectors, doubled, torch.randn(16), axes={"x": ["n"]})
    with pytest.raises(conformance.CheckError, match="whole vectors only"):
        conformance.check(whole_vectors, doubled, torch.randn(15))


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        (lambda x: x * 2 if x.sum() > 0 else x, r"cannot be traced: .*Python value.* at .*test_calls.py:\d+"),
        (lambda x: x[x > 0], "cannot be traced: .*shape"),
        (lambda x: torch.from_numpy(x.numpy() * 2), "cannot be traced: numpy"),
        (lambda x: x * torch.tensor([x[0]]), "cannot be traced: tensor"),
        (lambda x: x + torch.rand(8), "cannot be traced: .*random"),
        (lambda x: x.view(3), "fails on its example: RuntimeError"),
        (lambda x: x.double(), "output is float64"),
        (lambda x: None, "returns no tensor"),
        (lambda x: x * torch.nan, "no case could judge output"),
    ],
)
def test_a_reference_that_cannot_be_used_says_why(reference, cause):
    with pytest.raises(conformance.CheckError, match=cause):
        conformance.check(doubled, reference, torch.randn(8))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"axes": {"y": ["n"]}}, "axes names 'y', but the tensors are x"),
        ({"axes": {"x": ["a", "b"]}}, "each of the 1 axes of x"),
        ({"keep": ["y"]}, "keep names 'y'"),
        ({"precision": "loose"}, "grade"),
    ],
)
def test_a_wrong_option_is_named(options, cause):
    with pytest.raises(conformance.CheckError, match=cause):
        conformance.check(doubled, doubled, torch.randn(8), **options)


def test_a_kernel_that_cannot_be_sent_says_why():
    lock = threading.Lock()
    with pytest.raises(conformance.CheckError, match=r"kernel cannot be sent.*_thread.lock"):
        conformance.check(lambda x: lock and x * 2, doubled, torch.randn(8))


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (lambda x: x[1:] * 2, r"returned float32\[7\] for output, which is float32\[8\]"),
        (lambda x: x.half() * 2, r"returned float16\[8\] for output, which is float32\[8\]"),
        (lambda x: (x * 2, x), "gave 2 results, and the reference 1"),
        (lambda x: None, "gave 0 results"),
    ],
)
def test_a_wrong_output_shape_or_type_is_named(kernel, cause):
    assert re.search(cause, str(failure_of(kernel, doubled, torch.randn(8), keep="x")))


def test_runs_may_differ_only_if_that_is_allowed_and_only_within_their_bounds():
    def reordering(later_factor):
        calls = []

        def kernel(x):
            calls.append(None)
            return x.sum(0) if len(calls) == 1 else x.flip(0).sum(0) * later_factor

        return kernel

    given = {"reference": lambda x: x.sum(0), "backend": "cpu", "keep": "x"}
    x = torch.randn(100, 16)
    assert "repeat" in failed_checks(failure_of(reordering(1), example=x, **given).report)
    conformance.check(reordering(1), example_inputs=x, deterministic=False, **given)
    wrong = failure_of(reordering(1.01), example=x, deterministic=False, **given)
    assert "repeat" in failed_checks(wrong.report)


def test_example_of_the_readme(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    monkeypatch.setattr(
        conformance, "check", lambda *given, real=conformance.check: reports.append(real(*given))
    )
    reports = []
    importlib.import_module("test_softmax").test_softmax()
    assert reports[0]["summary"]["pass"] > 10
