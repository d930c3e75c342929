"""flash-linear-attention's kernels, from the package fla-core:

conformance-run --impl fla_core.py --profile kernel --skip-tag huge
"""

from typing import Any

import torch
from fla.modules.norm.fused_norm_gate import rms_norm_gated
from fla.ops.gated_delta_rule import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule

DEVICE = "cuda"
GRADE = {"linear_attention": "tensor_core"}
PROMISES = ["strided"]
FEATURES = ["mixed_precision"]
ALIGNMENT = 16  # Triton would compile each kernel again for each tensor that has less.
Named = dict[str, Any]


def linear_attention(inputs: Named, outputs: Named, attrs: Named) -> tuple[torch.Tensor, ...]:
    given = {name: torch.from_dlpack(tensor) for name, tensor in inputs.items()}
    heads, rows, columns = outputs["present_state"].shape[-3:]
    if attrs["update_rule"] != "gated_delta" or attrs["state_window"] or given["decay"].shape[2] != heads:
        raise NotImplementedError("another rule, a window or a decay for each row")
    if given["query"].shape != given["key"].shape or attrs["q_num_heads"] > heads or not 0 < rows <= 256:
        raise NotImplementedError("other query heads than key heads, or more than 256 rows")
    if 0 in outputs["output"].shape:
        raise NotImplementedError("an empty call")
    q, k = (given[name].unflatten(2, (-1, rows)) for name in ("query", "key"))
    v, beta = given["value"].unflatten(2, (-1, columns)), given["beta"].expand(-1, -1, heads)
    rule = chunk_gated_delta_rule if q.shape[1] > 64 else fused_recurrent_gated_delta_rule
    options = {"scale": attrs["scale"] or None, "initial_state": given.get("past_state")}
    output, present = rule(q, k, v, g=given["decay"], beta=beta, **options, output_final_state=True)
    return output.flatten(2), present.to(getattr(torch, outputs["present_state"].dtype))


def gated_rms_norm(inputs: Named, outputs: Named, attrs: Named) -> Any:
    x, scale, gate = (torch.from_dlpack(inputs[name]) for name in ("X", "scale", "gate"))
    if x.numel() == 0 or scale.numel() * x.element_size() > 65536:
        raise NotImplementedError("an empty call, or rows above 64 KiB")
    rows = (-1, scale.numel())
    y = rms_norm_gated(
        x.reshape(rows), gate.reshape(rows), scale.flatten(), None, attrs["activation"], eps=attrs["epsilon"]
    )
    return y.view(x.shape)
