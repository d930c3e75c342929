"""A Triton kernel that knows nothing of conformance. Its test is test_softmax.py."""

import torch
import triton
import triton.language as tl


@triton.jit  # type: ignore
def softmax_kernel(x: tl.tensor, y: tl.tensor, columns: tl.tensor, block: tl.constexpr) -> None:
    inside = tl.arange(0, block) < columns
    place = tl.program_id(0) * columns + tl.arange(0, block)
    row = tl.load(x + place, mask=inside, other=-float("inf")).to(tl.float32)
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(y + place, weights / tl.sum(weights, 0), mask=inside)


def softmax(x: torch.Tensor) -> torch.Tensor:
    x = x.contiguous()
    y = torch.empty_like(x)
    softmax_kernel[(len(x),)](x, y, x.shape[1], triton.next_power_of_2(x.shape[1]))
    return y
