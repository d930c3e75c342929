"""gated_rms_norm in Triton:

conformance-run --impl triton_kernel.py --case gated_rms_norm/narrow

Drop the mask from the load of gate: every value stays right, and the check guard_pages fails.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl

DEVICE = "cuda"
PROMISES = ["in_place", "graph_capture", "strided"]
FEATURES = ["mixed_precision"]


@triton.jit  # type: ignore
def norm_kernel(
    x: tl.tensor,
    scale: tl.tensor,
    gate: tl.tensor,
    y: tl.tensor,
    x_pitch: tl.int64,
    gate_pitch: tl.int64,
    y_pitch: tl.int64,
    width: tl.int32,
    epsilon: tl.float32,
    silu: tl.constexpr,
    block: tl.constexpr,
) -> None:
    columns = tl.arange(0, block)
    inside = columns < width
    row = tl.program_id(0).to(tl.int64)
    values = tl.load(x + row * x_pitch + columns, mask=inside, other=0).to(tl.float32)
    gates = tl.load(gate + row * gate_pitch + columns, mask=inside).to(tl.float32)
    scales = tl.load(scale + columns, mask=inside).to(tl.float32)
    opening = tl.sigmoid(gates) * gates if silu else tl.sigmoid(gates)
    normalised = values * tl.rsqrt(tl.sum(values * values) / width + epsilon) * scales
    tl.store(y + row * y_pitch + columns, normalised * opening, mask=inside)


def rows_of(tensor: Any, width: int) -> torch.Tensor:
    try:
        rows = torch.from_dlpack(tensor).view(-1, width)
    except RuntimeError as error:
        raise NotImplementedError("rows that are not evenly spaced") from error
    if width > 1 and rows.stride(1) != 1:
        raise NotImplementedError("rows that are not dense")
    return rows


def gated_rms_norm(inputs: dict[str, Any], outputs: dict[str, Any], attrs: dict[str, Any]) -> None:
    width = math.prod(inputs["scale"].shape)
    x, scale, gate = (rows_of(inputs[name], width) for name in ("X", "scale", "gate"))
    y = rows_of(outputs["Y"], width)
    if len(x) > 0:
        pitches = x.stride(0), gate.stride(0), y.stride(0)
        silu, block = attrs["activation"] != "sigmoid", triton.next_power_of_2(width)
        norm_kernel[(len(x),)](x, scale, gate, y, *pitches, width, attrs["epsilon"], silu, block)
