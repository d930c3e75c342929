"""The kernels of the package liger-kernel:

conformance-run --impl liger.py --profile kernel --skip-tag huge
"""

from typing import Any

import torch
from liger_kernel.ops.rms_norm import LigerRMSNormFunction
from liger_kernel.ops.rope import LigerRopeFunction

DEVICE = "cuda"
GRADE = "storage"  # Both round as the models' eager code does.
PROMISES = ["strided"]
FEATURES = ["mixed_precision"]
ALIGNMENT = 16  # Triton would compile each kernel again for each tensor that has less.
Named = dict[str, Any]


def rms_norm(inputs: Named, outputs: Named, attrs: Named) -> Any:
    x, scale = torch.from_dlpack(inputs["X"]), torch.from_dlpack(inputs["scale"]).flatten()
    if x.numel() == 0 or len(scale) > 65536:
        raise NotImplementedError("an empty call, or more than 65,536 columns")
    return LigerRMSNormFunction.apply(x.reshape(-1, len(scale)), scale, attrs["epsilon"]).view(x.shape)


def rotary_embedding(inputs: Named, outputs: Named, attrs: Named) -> Any:
    x, cos, sin = (torch.from_dlpack(inputs[name]) for name in ("X", "cos_cache", "sin_cache"))
    if attrs["interleaved"] == 1 or attrs["rotary_embedding_dim"] or x.numel() == 0 or x.shape[-1] > 8192:
        raise NotImplementedError("interleaved pairs, a partial rotation, an empty call or very wide rows")
    if "position_ids" in inputs:
        ids = torch.from_dlpack(inputs["position_ids"])
        if ((ids < 0) | (ids >= len(cos))).any():
            raise NotImplementedError("a position outside the caches")
        cos, sin = cos[ids], sin[ids]
    heads = x if x.dim() == 4 else x.unflatten(2, (attrs["num_heads"], -1)).transpose(1, 2)
    # It rotates queries and keys in place, by tables in which each angle stands twice.
    tables = cos.repeat(1, 1, 2), sin.repeat(1, 1, 2)
    y, _ = LigerRopeFunction.apply(heads.clone(), heads[:, :1].clone(), *tables)
    return y if x.dim() == 4 else y.transpose(1, 2).flatten(2)
