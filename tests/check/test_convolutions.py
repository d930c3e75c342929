"""A 16-bit convolution may round before it adds its bias, as PyTorch does on a GPU, but no more often."""

import pytest
import torch
from torch.nn import functional as f

from support.checks import check_as_given, failure_of


def example(dtype):
    return tuple(torch.randn(shape).to(dtype) for shape in ((2, 32, 20), (4, 32, 3), (4,)))


def by_channel(x, weights, bias, total_type=torch.float32):
    total = bias[:, None].to(total_type)
    for own, taps in zip(x.float().split(1, 1), weights.float().split(1, 1), strict=True):
        total = (total + f.conv1d(own, taps)).to(total_type)
    return total.to(x.dtype)


def with_the_bias_last(x, weights, bias):
    return f.conv1d(x.float(), weights.float()).to(x.dtype) + bias[:, None]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("kernel", [with_the_bias_last, by_channel])
def test_the_bias_may_come_first_or_last(kernel, dtype):
    check_as_given(kernel, f.conv1d, example(dtype), backend="cpu")


@pytest.mark.parametrize(
    ("dtype", "wrong"),
    [
        (torch.float16, lambda *given: by_channel(*given, torch.float16)),
        (torch.bfloat16, lambda *given: by_channel(*given, torch.bfloat16)),
        (torch.float16, lambda x, weights, bias: by_channel(x, weights, bias.bfloat16())),
        (torch.float32, lambda x, weights, bias: f.conv1d(x, weights).half() + bias[:, None]),
    ],
    ids=["float16_total", "bfloat16_total", "bias", "float32"],
)
def test_no_other_rounding_is_excused(dtype, wrong):
    failure_of(wrong, f.conv1d, example(dtype), backend="cpu")
