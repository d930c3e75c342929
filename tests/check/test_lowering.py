"""What Triton makes of a kernel, where that looks like a fault of its author's."""

import pytest
import torch
import triton
import triton.language as tl

from support.checks import HAS_GPU, check_as_given, failure_of

pytestmark = pytest.mark.skipif(HAS_GPU, reason="only the interpreter sees these")


@triton.jit
def counting_kernel(ids, count, seen, TELLS: tl.constexpr):
    for i in tl.static_range(4):
        before = tl.load(count + tl.load(ids + i))
        tl.store(count + tl.load(ids + i), before + 1)
        if TELLS:
            tl.store(seen + tl.arange(0, 128), before + tl.zeros([128], tl.int32))


def counting(tells):
    def kernel(ids):
        count = ids.new_zeros(2)
        counting_kernel[(1,)](ids, count, ids.new_empty(128), tells)
        return count

    return kernel, lambda ids: torch.stack([1 - ids, ids]).sum(1).int(), torch.tensor([1, 1, 0, 1]).int()


def test_an_unrolled_count_races_only_if_other_threads_use_their_copy():
    check_as_given(*counting(False), keep="ids")
    assert "a race at" in str(failure_of(*counting(True), keep="ids"))


@triton.jit
def adding_kernel(x, y, n):
    place = tl.arange(0, 128)
    tl.atomic_add(y + place, tl.load(x + place, place < n), place < n)


def test_an_atomic_that_the_compiler_has_widened_is_told_as_that():
    def kernel(x):
        y = torch.zeros_like(x)
        adding_kernel[(1,)](x, y, len(x))
        return y

    # Hopper has an atomic of that width.
    text = str(failure_of(kernel, lambda x: x + 0, torch.randn(127).bfloat16(), arch="sm_80"))
    assert "at byte 252 of 254" in text and "the compiler's doing" in text
