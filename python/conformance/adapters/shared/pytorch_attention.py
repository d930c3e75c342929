"""group_query_attention by scaled_dot_product_attention. Only the attention is PyTorch's own."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from conformance.adapters.shared.tensors import Named, read
from conformance.worker.implementation import UnusableError
from conformance.worker.tensor import to_torch

_ON_GPUS_ONLY = (SDPBackend.CUDNN_ATTENTION, SDPBackend.EFFICIENT_ATTENTION)


def _build_present(inputs: Named, outputs: Named, kind: str, new: torch.Tensor, total: int) -> torch.Tensor:
    (present,) = read(outputs, f"present_{kind}")
    past, kept = inputs.get(f"past_{kind}"), total - new.shape[2]
    if past is None or past.address != present.data_ptr():
        present.zero_()
        if kept > 0:
            present[:, :, :kept] = to_torch(past)[:, :, :kept]
    present[:, :, kept:total] = new
    rows: torch.Tensor = present[:, :, :total]
    return rows


def attention_with(backend: SDPBackend | None) -> Callable[[Named, Named, Named], None]:
    """With None, PyTorch picks one for each call."""
    if backend in _ON_GPUS_ONLY and not torch.cuda.is_available():
        raise UnusableError("this backend of PyTorch needs a GPU")

    def group_query_attention(inputs: Named, outputs: Named, attrs: Named) -> None:
        query, key, value, lengths = read(inputs, "query", "key", "value", "seqlens_k")
        tokens, size = query.shape[1], outputs["present_key"].shape[3]
        total = int(to_torch(inputs["total_sequence_length"]))
        if attrs["do_rotary"] == 1 or key is None:
            raise NotImplementedError("rotation or packed heads")
        if (lengths != total - 1).any() or (attrs["causal"] and 1 < tokens < total):
            raise NotImplementedError("rows of several lengths, or a causal prompt after a past")
        q, k, v, y = (
            tensor.unflatten(2, (-1, size)).transpose(1, 2)
            for tensor in (query, key, value, *read(outputs, "output"))
        )
        k, v = (_build_present(inputs, outputs, *own, total) for own in (("key", k), ("value", v)))
        if backend == SDPBackend.EFFICIENT_ATTENTION and k.shape[1] != q.shape[1]:
            k, v = (tensor.repeat_interleave(q.shape[1] // k.shape[1], 1) for tensor in (k, v))
        options = {"is_causal": bool(attrs["causal"]) and tokens > 1, "scale": attrs["scale"] or None}
        try:
            with contextlib.ExitStack() as scopes:
                scopes.enter_context(warnings.catch_warnings())
                warnings.simplefilter("ignore")  # It gives its reasons against each backend in turn.
                if backend is not None:
                    scopes.enter_context(sdpa_kernel(backend))
                y.copy_(scaled_dot_product_attention(q, k, v, enable_gqa=k.shape[1] != q.shape[1], **options))
        except RuntimeError as error:
            if "No available kernel" in str(error) or "No viable backend" in str(error):
                raise NotImplementedError("the backend declines the call") from error
            raise

    return group_query_attention
