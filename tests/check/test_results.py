"""A kernel's results must be the reference's in their names, places, kinds and ownership."""

import collections
import dataclasses
import re

import pytest
import torch

from support.checks import cause_of, check_as_given, doubled, failure_of

Reversed = collections.namedtuple("Reversed", "minus plus")


@dataclasses.dataclass
class Both:
    minus: torch.Tensor
    plus: torch.Tensor


def nested(x):
    return [{"plus": x + 1, "minus": x - 1, "spare": None}, None, x * 2]


@pytest.mark.parametrize(
    "first",
    [
        lambda a, b: {"minus": b, "plus": a},
        lambda a, b: Reversed(b, a),
        lambda a, b: Both(b, a),
        lambda a, b: (a, b, None),
    ],
)
def test_results_with_names_are_matched_by_them(first):
    x = torch.randn(5)
    check_as_given(lambda x: (first(x + 1, x - 1), None, x * 2), nested, x, keep="x")
    assert cause_of(lambda x: (first(x - 1, x + 1), None, x * 2), nested, x, keep="x") == "values"


@pytest.mark.parametrize(
    ("kernel", "reference", "cause"),
    [
        (lambda x: x[1:] * 2, doubled, r"returned float32\[7\] for output, which is float32\[8\]"),
        (lambda x: x.half() * 2, doubled, r"returned float16\[8\] for output, which is float32\[8\]"),
        (lambda x: (x * 2, x), doubled, "gave 2 results, and the reference 1"),
        (lambda x: None, doubled, "gave 0 results"),
        (lambda x: 2.0, doubled, "returned a float"),
        (lambda x: {"y": x * 2}, lambda x: {"z": x * 2}, r"keys \['y'\], and the reference \['z'\]"),
        (lambda x: (x * 2, None, -x), lambda x: (x * 2, -x, None), "result 1 is None"),
        (lambda x: (-x.mul_(2), x), lambda x: (x.mul_(2), -x), "result 0 is not x"),
        (lambda x: x.view(2, 4), lambda x: x.view(2, 4) * 1, "output shares memory with x"),
        (lambda x: [x * 2] * 2, lambda x: (x * 2, x + x), "output0 shares memory with output1"),
        (lambda x, y: torch.mul(x, 2, out=y) + 1, doubled, "returned other values than it wrote"),
    ],
)
def test_a_result_of_another_kind_is_named(kernel, reference, cause):
    assert re.search(rf"\(results\): .*{cause}", str(failure_of(kernel, reference, torch.randn(8), keep="x")))


def test_results_may_share_what_the_references_do_and_lie_side_by_side():
    x = torch.randn(4, 6)
    check_as_given(lambda x: x.t(), lambda x: x.t(), x, keep="x")
    check_as_given(lambda x: x.t().clone(), lambda x: x.t(), x, keep="x")
    check_as_given(lambda x: (x * 2).chunk(2, 1), lambda x: (x[:, :3] * 2, x[:, 3:] * 2), x, keep="x")
    check_as_given(lambda x: x.mul_(2), doubled, x, keep="x", overwrites="x")
    check_as_given(lambda x: (x * 2, None), doubled, x, keep="x")


@pytest.mark.parametrize("buffers", [1, 2])
def test_a_result_in_memory_that_a_later_call_uses_again_fails(buffers):
    ring = collections.deque()

    def kernel(x):
        ring.append(ring.popleft() if len(ring) == buffers else torch.empty_like(x))
        return torch.mul(x, 2, out=ring[-1])

    assert "same memory as that of an earlier call" in str(
        failure_of(kernel, doubled, torch.randn(8), keep="x")
    )


def test_a_key_may_be_an_inputs_name():
    check_as_given(lambda x: {"x": x * 2}, lambda x: {"x": x + x}, torch.randn(3), keep="x")
    assert cause_of(lambda x: {"x": x * 3}, lambda x: {"x": x + x}, torch.randn(3), keep="x") == "values"
