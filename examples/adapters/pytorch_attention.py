"""PyTorch's scaled_dot_product_attention, with the backend that it picks by itself:

conformance-run --impl pytorch_attention.py --profile kernel --skip-tag huge
"""

from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

DEVICE = "cuda"
Named = dict[str, Any]


def group_query_attention(inputs: Named, outputs: Named, attrs: Named) -> None:
    given = {name: torch.from_dlpack(tensor) for name, tensor in {**inputs, **outputs}.items()}
    tokens, size, total = (
        given["query"].shape[1],
        given["present_key"].shape[3],
        int(given["total_sequence_length"]),
    )
    if attrs["do_rotary"] == 1 or "key" not in given or given["query"].numel() == 0:
        raise NotImplementedError("rotation, packed heads or an empty call")
    if (given["seqlens_k"] != total - 1).any() or (attrs["causal"] and 1 < tokens < total):
        raise NotImplementedError("rows of several lengths, or a causal prompt after a past")
    q, k, v, y = (
        given[name].unflatten(2, (-1, size)).transpose(1, 2) for name in ("query", "key", "value", "output")
    )
    for cache, past, new in (
        (given["present_key"], given.get("past_key"), k),
        (given["present_value"], given.get("past_value"), v),
    ):
        if past is None or past.data_ptr() != cache.data_ptr():
            cache.zero_()[:, :, : total - tokens] = 0 if past is None else past[:, :, : total - tokens]
        cache[:, :, total - tokens : total] = new
    options = {
        "is_causal": bool(attrs["causal"]) and tokens > 1,
        "scale": attrs["scale"] or None,
        "enable_gqa": True,
    }
    y.copy_(
        scaled_dot_product_attention(
            q, given["present_key"][:, :, :total], given["present_value"][:, :, :total], **options
        )
    )
