"""The nodes of a graph. reference/graph/operations.cpp says what each computes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from conformance.worker.tensor import dense_strides

Shape = tuple[int, ...]

_MOST_TERMS = 16
_MOVES = ("reshape", "view", "may_round")
_serial = itertools.count()


def name_of(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    op: str
    shape: Shape
    operands: tuple[Value, ...] = ()
    lists: tuple[Sequence[int], ...] = ()
    name: str = ""
    numbers: Any = None
    serial: int = field(default_factory=lambda: next(_serial))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def origin(self) -> Value:
        """The node whose elements these are."""
        value = self
        while value.op in _MOVES:
            value = value.operands[0]
        return value

    def reshape(self, shape: Sequence[int]) -> Value:
        source = self.operands[0] if self.op == "reshape" else self
        return source if tuple(shape) == source.shape else Value("reshape", tuple(shape), (source,))

    def view(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Value:
        steps = zip(shape, strides, dense_strides(shape), strict=True)
        if math.prod(shape) == self.size and all(n == 1 or own == dense for n, own, dense in steps):
            return self.reshape(shape)
        return Value("view", tuple(shape), (self,), (strides, [offset]))

    def expand(self, shape: Sequence[int]) -> Value:
        own = (1,) * (len(shape) - len(self.shape)) + self.shape
        return self.view(shape, [0 if n == 1 else s for n, s in zip(own, dense_strides(own), strict=True)])

    def permute(self, axes: Sequence[int]) -> Value:
        strides = dense_strides(self.shape)
        return self.view([self.shape[axis] for axis in axes], [strides[axis] for axis in axes])

    def columns(self, first: int, count: int) -> Value:
        return self.view((*self.shape[:-1], count), dense_strides(self.shape), first)

    def apply(self, op: str, name: str = "") -> Value:
        return Value(op, self.shape, (self,), name=name)

    def reduce(self, op: str) -> Value:
        return Value(op, (*self.shape[:-1], 1), (self,))

    def __neg__(self) -> Value:
        return self.apply("negate")

    def __add__(self, other: Operand) -> Value:
        return _add(self, as_value(other))

    def __sub__(self, other: Operand) -> Value:
        return self + -as_value(other)

    def __mul__(self, other: Operand) -> Value:
        return elementwise("multiply", self, other)

    def __truediv__(self, other: Operand) -> Value:
        return elementwise("divide", self, other)


Operand = Value | float


def constant(numbers: Any) -> Value:
    """A tensor keeps its type and its device, since only a part of it may ever be needed."""
    is_tensor = isinstance(numbers, torch.Tensor)
    held = numbers.detach().clone() if is_tensor else torch.tensor(numbers, dtype=torch.float64, device="cpu")
    return Value("constant", tuple(held.shape), numbers=held)


def as_value(operand: Operand) -> Value:
    """A kernel holds a Python float as a float32."""
    if isinstance(operand, Value):
        return operand
    number = constant(operand)
    return number.apply("may_round", "float32") if isinstance(operand, float) else number


def broadcast_shape(values: Iterable[Value]) -> Shape:
    axes = itertools.zip_longest(*(value.shape[::-1] for value in values), fillvalue=1)
    return tuple(0 if 0 in extents else max(extents) for extents in axes)[::-1]


def elementwise(op: str, *operands: Operand) -> Value:
    values = [as_value(operand) for operand in operands]
    shape = broadcast_shape(values)
    return Value(op, shape, tuple(value if value.size == 1 else value.expand(shape) for value in values))


def _add(a: Value, b: Value) -> Value:
    """A kernel may add in any order, and may start a product's sums from what is added to it."""
    shape = broadcast_shape((a, b))
    for own, other in ((a, b), (b, a)):
        product = own.operands[0] if own.op == "reshape" else own
        if product.op == "batched_product" and own.shape == shape:
            left, right, addend = product.operands
            joined = addend + other.expand(shape).reshape(product.shape)
            return Value(product.op, product.shape, (left, right, joined)).reshape(shape)
    terms = [term for value in (a, b) for term in (value.operands if value.op == "add" else [value])]
    return elementwise("add", *(terms if len(terms) <= _MOST_TERMS else (a, b))).expand(shape)


def needed_for(results: Iterable[Value]) -> list[Value]:
    """In the order of their making."""
    found, pending = set(), list(results)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += value.operands
    return sorted(found, key=lambda value: value.serial)


def encode(outputs: Mapping[str, tuple[Value, Any]]) -> dict[str, Any]:
    """As harness/outside/graph_message.cpp reads it. Each output comes with its type."""
    positions = {value: i for i, value in enumerate(needed_for(value for value, _ in outputs.values()))}
    nodes = [
        {
            "op": value.op,
            "shape": value.shape,
            "operands": [positions[operand] for operand in value.operands],
            "lists": value.lists,
            "name": value.name,
            "numbers": b"" if value.numbers is None else value.numbers.cpu().double().numpy().tobytes(),
        }
        for value in positions
    ]
    described = {
        name: {"dtype": name_of(dtype), "shape": value.shape, "node": positions[value]}
        for name, (value, dtype) in outputs.items()
    }
    return {"nodes": nodes, "outputs": described}
