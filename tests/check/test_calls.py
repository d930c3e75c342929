"""The forms that a kernel and its arguments may take, and what is said when they cannot be used."""

import importlib
from types import SimpleNamespace

import conformance
import pytest
import torch
from torch.nn import functional

from support.checks import cause_of, check_as_given, checks_of_example, doubled, failed_checks, failure_of
from support.paths import ROOT


def test_a_module_is_checked_with_its_weights_and_left_as_it_was():
    module = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8))
    check_as_given(module, module, torch.randn(16, 8), axes={"input": ("batch", None)})
    assert module[1].num_batches_tracked == 0
    assert not module[1].running_mean.any()
    failure_of(torch.nn.Sequential(torch.nn.Linear(8, 8), module[1]), module, torch.randn(16, 8))


def test_scalars_keywords_nested_tensors_and_several_outputs():
    def function(parts, scale, mode):
        return {"sum": (parts[0] + parts[1]) * scale, "best": parts[0].argmax() if mode == "max" else None}

    example = {"parts": [torch.randn(8), torch.randn(8)], "scale": 0.1, "mode": "max"}
    check_as_given(function, function, example)
    failure_of(lambda **given: function(**given | {"scale": 0.1001}), function, example)


def test_results_in_place():
    def write(x, out):
        torch.mul(x, 2, out=out)

    def update(x):
        x.mul_(2)

    x = torch.randn(4, 8)
    check_as_given(write, doubled, x)
    check_as_given(update, lambda x: x.mul_(2), x)
    check_as_given(update, doubled, x, overwrites="x")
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
    check_as_given(softmax_with_gradient(1), lambda x: x.softmax(-1), x, backward=True, shrink=False)
    report = failure_of(softmax_with_gradient(1.001), lambda x: x.softmax(-1), x, backward=True).report
    assert {case["op"] for case in report["cases"] if case["status"] == "fail"} == {"backward"}


@pytest.mark.filterwarnings("error::conformance.CheckWarning")
def test_pytorchs_own_gradients_pass():
    def block(x, weight, scale):
        return functional.gelu(functional.layer_norm(x @ weight, [8], scale))[:, 1:].relu()

    check_as_given(
        block, block, (torch.randn(4, 8), torch.randn(8, 8), torch.randn(8)), backward=True, shrink=False
    )


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        (
            lambda x: torch.from_numpy(x.numpy() * 2),
            r"numpy\(\) takes the inputs' values out .* at .*test_calls.py",
        ),
        (lambda x: x + torch.rand(8), "draws random numbers"),
        (lambda x: x.view(3), "fails on its example: RuntimeError"),
        (lambda x: torch.empty_like(x), "never writes its output"),
        (lambda x: None, "returns no tensor"),
        (lambda x: (x - x) / 0, "no case could judge output"),
    ],
)
def test_a_reference_that_cannot_be_used_says_why(reference, cause):
    with pytest.raises(conformance.CheckError, match=cause):
        check_as_given(doubled, reference, torch.randn(8))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"axes": {"y": ["n"]}}, "axes names 'y', but the tensors are x"),
        ({"axes": {"x": ["a", "b"]}}, "each of the 1 axes of x"),
        ({"keep": ["y"]}, "keep names 'y'"),
        ({"precision": "loose"}, "grade"),
        ({"overwrites": "y"}, "overwrites names 'y'"),
        ({"alignment": 24}, "power of two"),
        ({"timeout": 0}, "timeout is 0"),
        ({"seed": -1}, "seed is -1"),
        ({"backend": "tpu"}, "backend is 'tpu'"),
        ({"cases": "absent.json"}, "absent.json"),
    ],
)
def test_a_wrong_option_is_named(options, cause):
    with pytest.raises(conformance.CheckError, match=cause):
        check_as_given(doubled, doubled, torch.randn(8), **options)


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
    check_as_given(reordering(1), example=x, deterministic=False, **given)
    wrong = failure_of(reordering(1.01), example=x, deterministic=False, **given)
    assert "repeat" in failed_checks(wrong.report)


def test_example_of_the_readme(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr(
        conformance, "check", lambda *given, real=conformance.check: reports.append(real(*given))
    )
    reports = []
    importlib.import_module("test_softmax").test_softmax()
    assert reports[0]["summary"]["pass"] > 10


class Batch:
    def __init__(self, logits):
        self.inner = SimpleNamespace(logits=logits, scale=2)


def test_tensors_inside_objects_are_varied_too(either_way):
    def naive(batch):
        return batch.inner.logits.exp().sum(-1).log()

    def stable(batch):
        return batch.inner.logits.logsumexp(-1)

    check_as_given(stable, stable, Batch(torch.randn(3, 9)))
    assert cause_of(naive, stable, Batch(torch.randn(3, 9))) == "values"


def test_a_tensor_keeps_its_class_its_attributes_and_its_need_of_a_gradient(either_way):
    weight = torch.nn.Parameter(torch.randn(8))
    weight.factor = 2

    def kernel(w, when_training):
        is_training = isinstance(w, torch.nn.Parameter) and w.requires_grad and torch.is_grad_enabled()
        return w * (when_training if is_training else w.factor)

    assert cause_of(kernel, lambda w, _: w * 2, (weight, 3)) == "values"
    with torch.no_grad():
        check_as_given(kernel, lambda w, _: w * 2, (weight, 3))


@pytest.mark.parametrize("example", [torch.ones(0), torch.ones(3, 0)])
def test_an_example_with_no_elements_is_no_pass(example):
    with pytest.raises(conformance.CheckError, match="every output is empty"):
        check_as_given(lambda x: -x, doubled, example)


def test_a_subclass_of_tensor_is_not_taken_for_a_plain_one():
    class Scaled(torch.Tensor):
        pass

    with pytest.raises(conformance.CheckError, match="x is a Scaled"):
        check_as_given(doubled, doubled, torch.randn(3).as_subclass(Scaled))


def test_rows_are_run_alone_along_a_named_axis_and_else_listed_as_not_checked():
    x = torch.randn(5, 8)
    assert checks_of_example(check_as_given(doubled, doubled, x))["row_alone"]["status"] == "skip"
    report = check_as_given(doubled, doubled, x, axes={"x": ("rows", None)})
    assert checks_of_example(report)["row_alone"]["status"] == "pass"
    report = failure_of(lambda x: x * min(len(x), 2), doubled, x, axes={"x": ("rows", None)}).report
    assert "kernel/rows_index_0_alone" in {case["id"] for case in report["cases"] if case["status"] == "fail"}


def test_what_a_backend_cannot_see_is_listed_as_not_checked():
    checks = checks_of_example(check_as_given(doubled, doubled, torch.randn(8), backend="cpu"))
    for name in ("stream_order", "early_start", "side_stream", "graph_replay", "graph_lifetime", "race"):
        assert checks[name]["status"] == "skip"
