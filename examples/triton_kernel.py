"""gated_rms_norm in Triton:

conformance-run --impl triton_kernel.py --case gated_rms_norm/narrow

Drop the mask from the load of gate: every value stays right, and the check guard_pages fails.
"""

from typing import Any

import torch
import triton
import triton.language as tl

DEVICE = "cuda"
PROMISES = ["in_place", "graph_capture"]


@triton.jit  # type: ignore
def norm_kernel(
    x: tl.tensor,
    scale: tl.tensor,
    gate: tl.tensor,
    y: tl.tensor,
    width: tl.int32,
    epsilon: tl.float32,
    silu: tl.constexpr,
    block: tl.constexpr,
) -> None:
    columns = tl.arange(0, block)
    inside = columns < width
    offsets = tl.program_id(0).to(tl.int64) * width + columns
    values = tl.load(x + offsets, mask=inside, other=0).to(tl.float32)
    gates = tl.load(gate + offsets, mask=inside).to(tl.float32)
    scales = tl.load(scale + columns, mask=inside).to(tl.float32)
    opening = tl.sigmoid(gates) * gates if silu else tl.sigmoid(gates)
    normalised = values * tl.rsqrt(tl.sum(values * values) / width + epsilon) * scales
    tl.store(y + offsets, normalised * opening, mask=inside)


def gated_rms_norm(inputs: dict[str, Any], outputs: dict[str, Any], attrs: dict[str, Any]) -> None:
    x, scale, gate = (torch.from_dlpack(inputs[name]) for name in ("X", "scale", "gate"))
    y = torch.from_dlpack(outputs["Y"])
    width = scale.numel()
    if x.numel() > 0:
        silu, block = attrs["activation"] != "sigmoid", triton.next_power_of_2(width)
        norm_kernel[(x.numel() // width,)](x, scale, gate, y, width, attrs["epsilon"], silu, block)
