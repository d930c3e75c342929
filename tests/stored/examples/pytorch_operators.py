"""The gates and rotary embedding in plain float32 PyTorch. They validate nothing:

conformance-run --impl pytorch_operators.py --profile kernel --skip-tag huge
"""

from typing import Any

import torch
from torch.nn import functional

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PROMISES = ["strided"]
FEATURES = ["mixed_precision"]
Named = dict[str, Any]


def read(tensors: Named, *names: str) -> list[torch.Tensor]:
    return [torch.from_dlpack(tensors[name]).float() for name in names]


def write(outputs: Named, name: str, values: torch.Tensor) -> None:
    target = torch.from_dlpack(outputs[name])
    target.copy_(values.reshape(target.shape))


def linear_attention_gate(inputs: Named, outputs: Named, attrs: Named) -> None:
    a, bias, scale = read(inputs, "a", "dt_bias", "decay_scale")
    write(outputs, "decay", scale.flatten() * functional.softplus(a + bias.flatten()))
    if "beta" in outputs:
        write(outputs, "beta", torch.sigmoid(*read(inputs, "b")))


def gated_rms_norm(inputs: Named, outputs: Named, attrs: Named) -> None:
    (scale,) = read(inputs, "scale")
    x, gate = (tensor.reshape(-1, scale.numel()) for tensor in read(inputs, "X", "gate"))
    normalised = x * torch.rsqrt(x.square().mean(-1, keepdim=True) + attrs["epsilon"]) * scale.flatten()
    opening = torch.sigmoid(gate) if attrs["activation"] == "sigmoid" else functional.silu(gate)
    write(outputs, "Y", normalised * opening)


def gated_add(inputs: Named, outputs: Named, attrs: Named) -> None:
    x, y, gate = read(inputs, "X", "Y", "gate")
    # The contract rounds the product to the tensors' type.
    write(outputs, "output", x + (y * gate).to(getattr(torch, inputs["X"].dtype)).float())


def rotary_embedding(inputs: Named, outputs: Named, attrs: Named) -> None:
    x, cos, sin = read(inputs, "X", "cos_cache", "sin_cache")
    if "position_ids" in inputs:
        ids = torch.from_dlpack(inputs["position_ids"])
        if ((ids < 0) | (ids >= len(cos))).any():
            raise ValueError("a position is outside the caches")
        cos, sin = cos[ids], sin[ids]
    head_axis = 1 if x.dim() == 4 else 2
    if x.dim() == 3:
        x = x.unflatten(-1, (attrs["num_heads"], x.shape[-1] // attrs["num_heads"]))
    cos, sin, pairs = cos.unsqueeze(head_axis), sin.unsqueeze(head_axis), cos.shape[-1]
    if attrs["interleaved"] == 1:
        u, v = slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)
    else:
        u, v = slice(0, pairs), slice(pairs, 2 * pairs)
    y = x.clone()
    y[..., u] = x[..., u] * cos - x[..., v] * sin
    y[..., v] = x[..., v] * cos + x[..., u] * sin
    write(outputs, "Y", y)
