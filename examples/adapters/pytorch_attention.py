"""PyTorch's scaled_dot_product_attention, with the backend that it picks by itself:

conformance-run --impl pytorch_attention.py --profile kernel --skip-tag huge
"""

from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention as attend

DEVICE = "cuda"
Named = dict[str, Any]


def group_query_attention(inputs: Named, outputs: Named, attrs: Named) -> None:
    t = {name: torch.from_dlpack(tensor) for name, tensor in {**inputs, **outputs}.items()}
    tokens, size, total = t["query"].shape[1], t["present_key"].shape[3], int(t["total_sequence_length"])
    if attrs["do_rotary"] == 1 or "key" not in t or t["query"].numel() == 0:
        raise NotImplementedError("rotation, packed heads or an empty call")
    if (t["seqlens_k"] != total - 1).any() or (attrs["causal"] and 1 < tokens < total):
        raise NotImplementedError("rows of several lengths, or a causal prompt after a past")
    q, k, v, y = (t[n].unflatten(2, (-1, size)).transpose(1, 2) for n in ("query", "key", "value", "output"))
    keys, values = t["present_key"], t["present_value"]
    for cache, past, new in ((keys, t.get("past_key"), k), (values, t.get("past_value"), v)):
        if past is None or past.data_ptr() != cache.data_ptr():
            cache.zero_()[:, :, : total - tokens] = 0 if past is None else past[:, :, : total - tokens]
        cache[:, :, total - tokens : total] = new
    options = {"is_causal": bool(attrs["causal"]) and tokens > 1, "scale": attrs["scale"] or None}
    y.copy_(attend(q, keys[:, :, :total], values[:, :, :total], enable_gqa=True, **options))
