"""Attention, a block of queries at a time, since all its scores need not fit in memory at once."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import torch

from conformance.tracing.program import Step
from conformance.values.replay import Arguments

if TYPE_CHECKING:
    from conformance.values.truth import Truth

aten = torch.ops.aten

_SCORES_AT_ONCE = {"cuda": 1 << 26, "cpu": 1 << 20}


def attention(regime: Truth, step: Step, arguments: Arguments) -> Any:
    q, k, v, mask = (arguments[name] for name in ("query", "key", "value", "attn_mask"))
    shape, dtype = step.targets[0].shape, step.targets[0].dtype
    if 0 in shape or k.shape[-2] == 0:
        return q.new_zeros(shape)
    if arguments.get("enable_gqa"):
        k, v = (own.repeat_interleave(q.shape[-3] // own.shape[-3], -3) for own in (k, v))
    scale = arguments["scale"] if arguments["scale"] is not None else 1 / math.sqrt(max(q.shape[-1], 1))
    batch, queries, keys = shape[:-2], q.shape[-2], k.shape[-2]
    q, k, v = (
        own.expand(*batch, *own.shape[-2:]).reshape(math.prod(batch), *own.shape[-2:]) for own in (q, k, v)
    )
    q, result = regime.stored(q * scale, dtype), q.new_empty(len(q), queries, shape[-1])
    rows = max(_SCORES_AT_ONCE[q.device.type] // (len(q) * keys), 1)
    for first in range(0, queries, rows):
        end = min(first + rows, queries)
        # A masked NaN may come out or not, so it must be seen to.
        seen = min(end, keys) if arguments["is_causal"] and regime.has_finite_inputs else keys
        scores = regime.stored(regime.apply(aten.bmm.default, q[:, first:end], k[:, :seen].mT), dtype)
        bias = _bias(mask, arguments["is_causal"], range(first, end), seen, (queries, keys), q)
        if bias is not None:
            scores = regime.apply(aten.add.Tensor, scores.view(*batch, -1, seen), bias).view(scores.shape)
        weights = regime.apply(aten._softmax.default, scores, -1, False)
        if mask is not None:
            # PyTorch gives zeros for a row that is masked altogether.
            weights.view(*batch, -1, seen).masked_fill_((bias == -torch.inf).all(-1, keepdim=True), 0)
        weights = regime.stored(weights, dtype, is_weight=True)
        result[:, first:end] = regime.apply(aten.bmm.default, weights, regime.summable(v[:, :seen]))
    return result.view(shape)


def _bias(mask: Any, is_causal: bool, rows: range, seen: int, size: tuple[int, int], like: Any) -> Any:
    bias = None
    if mask is not None:
        bias = mask.expand(*mask.shape[:-2], *size)[..., rows.start : rows.stop, :seen]
        bias = (
            like.new_zeros(bias.shape).masked_fill_(~bias, -torch.inf) if bias.dtype == torch.bool else bias
        )
    if is_causal:
        later = like.new_full((len(rows), seen), -torch.inf).triu_(rows.start + 1)
        bias = later if bias is None else bias + later
    return bias
