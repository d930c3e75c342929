"""Matrix products, convolution and pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from conformance.tracing.graph import Value, constant, name_of
from conformance.tracing.program import HALVES
from conformance.tracing.rules import Call, NoRuleError, rule


def _as_factor(call: Call, x: Value) -> Value:
    """Attention kernels round their weights to the tensors' type, and before they divide by the sum."""
    if x.origin.op != "row_softmax" or not call.storage_types:
        return x
    return x.apply("may_round_scaled", min(map(name_of, call.storage_types)))


@rule("mm", "bmm", "mv", "dot", "addmm", "baddbmm", "addmv")
def _product(call: Call) -> Value:
    if call.is_integer:
        raise NoRuleError
    *added, a, b = (call.read(item) for item in call.arguments.values() if isinstance(item, torch.Tensor))
    batch, rows, depth = (1, 1, *a.shape)[-3:]
    shape = (batch, rows, b.shape[-1] if len(b.shape) > 1 else 1)
    if a.origin.op == "row_softmax":
        b = Value("summable", b.shape, (b,), ([depth],))
    a, b = (
        _as_factor(call, a).reshape((batch, rows, depth)),
        _as_factor(call, b).reshape((batch, depth, shape[2])),
    )
    addend = constant(0)
    if added and call.get("beta") != 0:
        addend = added[0] if call.get("beta") == 1 else added[0] * call["beta"]
    if call.get("alpha", 1) != 1:
        a = a * call["alpha"]
    return Value("batched_product", shape, (a, b, addend.expand(call.result.shape).reshape(shape)))


def _window(call: Call, outputs: Sequence[int], taps: Sequence[int]) -> tuple[Sequence[int], ...]:
    rank = len(outputs)
    lists = (taps, call.get("stride") or taps, call.get("padding"), call.get("dilation", [1]))
    return (tuple(outputs), *(list(own) * (rank // len(own)) for own in lists))


@rule("convolution")
def _convolution(call: Call) -> Value:
    if call.is_integer:
        raise NoRuleError
    weights, shape, groups = call["weight"], tuple(call.result.shape), call.get("groups")
    first, second, *taps = weights.shape
    if call.get("transposed"):
        by_group = weights.reshape((groups, first // groups, second, math.prod(taps)))
        weights = by_group.permute([0, 2, 1, 3]).reshape((shape[1], first // groups, *taps))
    bias = constant(0).expand([shape[1]]) if call.get("bias") is None else call["bias"]
    kind = "transposed" if call.get("transposed") else ""
    total = Value("convolve", shape, (call.x, weights, bias), _window(call, shape[2:], taps), kind)
    if call.get("bias") is None or call.result.dtype not in HALVES:
        return total
    # On a GPU, PyTorch rounds the sum before it adds the bias. Taking that off again keeps the errors of a
    # loop that starts from it.
    bias = bias.reshape((shape[1], *[1] * len(taps)))
    return (total - bias).apply("may_round", name_of(call.result.dtype)) + bias


def _windows(call: Call, result: Any, outside: float) -> Value:
    rank = 3 if "3d" in call.operator.__name__ else 2
    window = _window(call, result.shape[-rank:], call.get("kernel_size"))
    return Value("windows", (*result.shape, math.prod(window[1])), (call.x, constant(outside)), window)


@rule("max_pool2d_with_indices", "max_pool3d_with_indices")
def _max_pool(call: Call) -> list[Value]:
    return [_windows(call, call.result[0], -math.inf).reduce("row_maxima")]


@rule("avg_pool2d", "avg_pool3d")
def _average_pool(call: Call) -> Value:
    # What a window is divided by depends on its place and on three options, so PyTorch is asked.
    ones = torch.ones(call.x.shape, dtype=torch.float64, device=call.result.device)
    divisors = (call.run_with(self=ones, divisor_override=1) / call.run_with(self=ones)).round()
    return _windows(call, call.result, 0).reduce("row_sums") / constant(divisors.unsqueeze(-1))
