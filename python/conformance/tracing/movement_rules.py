"""Operators that make tensors, or move elements about by their shapes or by indices."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from conformance.tracing.graph import Value, broadcast_shape, constant, elementwise
from conformance.tracing.rules import RULES, Call, NoRuleError, rule
from conformance.worker.tensor import dense_strides

RULES["clone"] = lambda call: call.x


@rule("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")
def _empty(call: Call) -> Value:
    return Value("unwritten", tuple(call.result.shape))


@rule(
    "zeros", "zeros_like", "new_zeros", "zero", "ones", "ones_like", "new_ones", "eye", "arange", "linspace"
)
@rule("full", "full_like", "new_full", "scalar_tensor", "tril_indices", "triu_indices")
def _made(call: Call) -> Value:
    if any(isinstance(call.get(end), torch.Tensor) for end in ("start", "end")):
        raise NoRuleError
    return constant(call.result)


@rule("fill")
def _fill(call: Call) -> Value:
    return call["value"]


def _positions(call: Call, shape: Sequence[int], strides: Sequence[int], first: int = 0) -> Any:
    positions = torch.full((), first, dtype=torch.float64, device=call.result.device)
    for size, stride in zip(shape, strides, strict=True):
        positions = positions.unsqueeze(-1) + torch.arange(size, device=positions.device) * stride
    return positions


@rule("cat", "stack", "flip", "roll", "repeat", "tril", "triu", "diag_embed", "constant_pad_nd")
@rule("reflection_pad1d", "reflection_pad2d", "reflection_pad3d", "pixel_shuffle", "pixel_unshuffle")
@rule("replication_pad1d", "replication_pad2d", "replication_pad3d", "im2col", "channel_shuffle")
@rule("slice_scatter", "select_scatter", "diagonal_scatter", "upsample_nearest1d", "upsample_nearest2d")
@rule("slice_backward", "select_backward", "diagonal_backward")
def _moved(call: Call) -> Value:
    """PyTorch itself shows where each element goes, when it is given their positions. Zero is the filling."""
    parts = [(call["value"] if "value" in call.arguments else constant(0)).reshape([1])]

    def numbered(argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [numbered(item) for item in argument]
        if not isinstance(argument, torch.Tensor):
            return argument
        first = sum(part.size for part in parts)
        parts.append(call.read(argument))
        return _positions(call, argument.shape, dense_strides(argument.shape), first)

    replaced = {name: 0 if name == "value" else numbered(item) for name, item in call.arguments.items()}
    positions = constant(call.run_with(**replaced))
    return _gather(Value("concatenate", (sum(part.size for part in parts),), tuple(parts)), positions)


def _gather(x: Value, positions: Value) -> Value:
    return Value("gather", positions.shape, (x, positions))


def _offsets(x: Value, axis: int, indices: Value) -> Value:
    checked = Value("index", indices.shape, (indices,), ([x.shape[axis]],))
    return elementwise("integer_multiply", checked, dense_strides(x.shape)[axis])


def _along_axis(call: Call) -> Value:
    """The positions that gather and scatter mean."""
    x, indices, axis = call.x, call["index"], call.get("dim")
    if not x.shape or len(x.shape) != len(indices.shape):
        raise NoRuleError
    strides = list(dense_strides(x.shape))
    strides[axis] = 0
    others = constant(_positions(call, indices.shape, strides))
    return elementwise("integer_add", others, _offsets(x, axis, indices))


def _indexed(call: Call) -> Value:
    """The positions of x[indices]."""
    x, indices = call.x, call.get("indices")
    given = {axis: call.read(index) for axis, index in enumerate(indices) if index is not None}
    if any(indices[axis].dtype in (torch.bool, torch.uint8) for axis in given):
        raise NoRuleError
    zeros = [None if index is None else torch.zeros_like(index) for index in indices]
    firsts = [1 if axis in given else size for axis, size in enumerate(x.shape)]
    others = constant(torch.ops.aten.index(_positions(call, firsts, dense_strides(x.shape)), zeros))
    # The indices' own axes take the place of those that they select from, or come first if these are apart.
    before = min(given) if max(given) - min(given) < len(given) else 0
    after = (1,) * (len(others.shape) - before - len(broadcast_shape(given.values())))
    offsets = [_offsets(x, axis, index).reshape(index.shape + after) for axis, index in given.items()]
    return functools.reduce(functools.partial(elementwise, "integer_add"), offsets, others)


def _scatter(call: Call, positions: Value, values: Value, adds: bool) -> Value:
    if adds and call.is_integer:
        raise NoRuleError
    spread = values.reshape(values.shape[max(len(values.shape) - len(positions.shape), 0) :]).expand(
        positions.shape
    )
    return Value("scatter_add" if adds else "scatter", call.x.shape, (call.x, positions, spread))


RULES["gather"] = lambda call: _gather(call.x, _along_axis(call))
RULES["index"] = RULES["_unsafe_index"] = lambda call: _gather(call.x, _indexed(call))


@rule("scatter", "scatter_add")
def _scatter_along_axis(call: Call) -> Value:
    if call.get("reduce", "add") != "add":
        raise NoRuleError
    positions = _along_axis(call)
    if "src" in call.arguments:
        values = call["src"].view(positions.shape, dense_strides(call["src"].shape))
    else:
        values = call["value"]
    return _scatter(call, positions, values, "reduce" in call.arguments or "add" in call.operator.__name__)


@rule("index_put", "_unsafe_index_put")
def _index_put(call: Call) -> Value:
    x, values, (mask, *more) = call.x, call["values"], call.get("indices")
    if mask is not None and mask.dtype == torch.bool and not more and values.size == 1:
        chosen = call.read(mask).reshape((*mask.shape, *[1] * (len(x.shape) - mask.dim())))
        return elementwise("select", chosen, x + values if call.get("accumulate") else values, x)
    return _scatter(call, _indexed(call), values, call.get("accumulate"))
