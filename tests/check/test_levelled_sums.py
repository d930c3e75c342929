"""Long sums whose terms vanish far below zero, and not at zero."""

import pytest
import torch
from torch.nn import functional as f

from support.checks import check_as_given, failure_of

TERMS = 1 << 15
CASE = "mostly_far_below"


def failed_cases(failure):
    return [own["id"] for own in failure.report["cases"] if own["status"] == "fail"]


@pytest.mark.parametrize(
    "level",
    [torch.sigmoid, f.hardsigmoid, lambda x: x.tanh() + 1, lambda x: (2 * x - 1).erf() + 1],
    ids=["sigmoid", "hardsigmoid", "tanh", "erf"],
)
def test_a_lost_term_shows_behind_positive_weights(level):
    weights, example = (torch.rand(TERMS, 16) / 8).half(), torch.randn(2, TERMS).half()

    def product_of(terms):
        return lambda a: (level(a.float())[:, :terms] @ weights[:terms].float()).half()

    check_as_given(product_of(TERMS), lambda a: level(a) @ weights, example, backend="cpu")
    failure = failure_of(product_of(TERMS - 1), lambda a: level(a) @ weights, example, backend="cpu")
    assert f"kernel/{CASE}_a" in failed_cases(failure)


def test_one_loop_passes_where_a_small_offset_does_not():
    def one_loop(x):
        top = x.amax(1, keepdim=True).nan_to_num(0, 0, 0)
        return torch.from_numpy((x - top).exp().numpy().cumsum(1)[:, -1].copy()).log() + top[:, 0]

    example = torch.randn(2, 4 * TERMS)
    check_as_given(one_loop, lambda x: x.logsumexp(1), example, backend="cpu")
    failure = failure_of(lambda x: x.logsumexp(1) + 3e-5, lambda x: x.logsumexp(1), example, backend="cpu")
    assert f"kernel/{CASE}_x" in failed_cases(failure)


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
    names = [own["id"] for own in report["cases"] if CASE in own["id"]]
    assert names == [f"kernel/{CASE}_{name}" for name in levelled]
