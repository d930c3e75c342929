"""flash-linear-attention's Triton kernels."""

from importlib.metadata import version
from typing import Any

import torch
from fla.modules.norm.fused_norm_gate import rms_norm_gated
from fla.ops.gated_delta_rule import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule

from conformance.adapters.shared.tensors import Named, as_rows, read

DEVICE = "cuda"
LIBRARY_VERSION = f"fla-core {version('fla-core')}"
GRADE = {"linear_attention": "tensor_core"}
FEATURES = ["mixed_precision"]
ALIGNMENT = 16  # Triton would compile each kernel again for each tensor that has less.


def linear_attention(inputs: Named, outputs: Named, attrs: Named) -> tuple[torch.Tensor, ...]:
    value, query, key, past, decay, beta = read(
        inputs, "value", "query", "key", "past_state", "decay", "beta"
    )
    heads, rows, columns = outputs["present_state"].shape[-3:]
    if attrs["update_rule"] != "gated_delta" or attrs["state_window"] or decay.shape[2] != heads:
        raise NotImplementedError("another rule, a window or a decay for each row")
    if query.shape != key.shape or attrs["q_num_heads"] > heads or rows > 256:
        raise NotImplementedError("other query heads than key heads, or more than 256 rows")
    q, k, v = query.unflatten(2, (-1, rows)), key.unflatten(2, (-1, rows)), value.unflatten(2, (-1, columns))
    rule = chunk_gated_delta_rule if q.shape[1] > 64 else fused_recurrent_gated_delta_rule
    options = {"scale": attrs["scale"] or None, "initial_state": past, "output_final_state": True}
    output, present = rule(q, k, v, g=decay, beta=beta.expand(-1, -1, heads), **options)
    return output.flatten(2), present.to(getattr(torch, outputs["present_state"].dtype))


def gated_rms_norm(inputs: Named, outputs: Named, attrs: Named) -> Any:
    x, scale, gate = read(inputs, "X", "scale", "gate")
    if scale.numel() * x.element_size() > 65536:
        raise NotImplementedError("rows above 64 KiB")
    rows, gates = as_rows(x, scale.numel()), as_rows(gate, scale.numel())
    y = rms_norm_gated(rows, gates, scale.flatten(), None, attrs["activation"], eps=attrs["epsilon"])
    return y.view(x.shape)
