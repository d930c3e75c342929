"""Long sums whose terms vanish far from zero, and not at zero."""

import pytest
import torch
from torch.nn import functional as f

from support.checks import as_tf32, check_as_given, failed_cases, failure_of

TERMS = 1 << 15


@pytest.mark.parametrize(
    ("level", "side", "dtype", "count"),
    [
        (torch.sigmoid, "below", torch.float16, TERMS),
        (torch.sigmoid, "below", torch.bfloat16, 2048),
        (f.hardsigmoid, "below", torch.float16, TERMS),
        (lambda x: x.tanh() + 1, "below", torch.float16, TERMS),
        (lambda x: (2 * x - 1).erf() + 1, "below", torch.float16, TERMS),
        (lambda x: 1 - x.sigmoid(), "above", torch.float16, TERMS),
        (lambda x: (-x * x).exp(), "above", torch.float16, TERMS),
    ],
    ids=["sigmoid", "bfloat16", "hardsigmoid", "tanh", "erf", "falling", "bell"],
)
def test_a_lost_term_shows_behind_positive_weights(level, side, dtype, count):
    weights, example = (torch.rand(count, 16) / 8).to(dtype), torch.randn(2, count).to(dtype)

    def product_of(terms):
        return lambda a: (level(a.float())[:, :terms] @ weights[:terms].float()).to(dtype)

    check_as_given(product_of(count), lambda a: level(a) @ weights, example, backend="cpu")
    failure = failure_of(product_of(count - 1), lambda a: level(a) @ weights, example, backend="cpu")
    assert f"kernel/mostly_far_{side}_a" in failed_cases(failure)


def test_sigmoids_that_underflow_excuse_no_tf32():
    weights, example = torch.rand(TERMS, 16) / 8, torch.randn(2, TERMS)

    def reference(a):
        return a.sigmoid() @ weights

    check_as_given(lambda a: (1 / (1 + (-a).exp())) @ weights, reference, example, backend="cpu")
    failure = failure_of(lambda a: as_tf32(a.sigmoid()) @ as_tf32(weights), reference, example, backend="cpu")
    assert "kernel/mostly_far_below_a" in failed_cases(failure)


def test_one_loop_passes_where_a_small_offset_does_not():
    def one_loop(x):
        top = x.amax(1, keepdim=True).nan_to_num(0, 0, 0)
        return torch.from_numpy((x - top).exp().numpy().cumsum(1)[:, -1].copy()).log() + top[:, 0]

    example = torch.randn(2, 4 * TERMS)
    check_as_given(one_loop, lambda x: x.logsumexp(1), example, backend="cpu")
    failure = failure_of(lambda x: x.logsumexp(1) + 3e-5, lambda x: x.logsumexp(1), example, backend="cpu")
    assert "kernel/mostly_far_below_x" in failed_cases(failure)


@pytest.mark.parametrize(
    ("reference", "levelled"),
    [
        (lambda a, b: a.sigmoid() @ b, ["a"]),
        (lambda a, b: (a * b).exp().sum(1), ["a", "b"]),
        (lambda a, b: (a @ b / 64).sigmoid(), []),
        (lambda a, b: (a[:, :8] * b[:8]).sigmoid().sum(1) + a @ b, []),
    ],
    ids=["factor", "both", "after_the_sum", "short_sum"],
)
def test_only_inputs_that_are_levelled_before_a_long_sum_get_the_case(reference, levelled):
    report = check_as_given(reference, reference, (torch.randn(2, 2048), torch.randn(2048)), backend="cpu")
    names = [own["id"] for own in report["cases"] if "mostly_far_below" in own["id"]]
    assert names == [f"kernel/mostly_far_below_{name}" for name in levelled]
