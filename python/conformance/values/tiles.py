"""Cuts from a graph the part that some of its output's elements need."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from conformance.tracing.graph import Value, constant, needed_for
from conformance.tracing.host_mode import Tensors

# Each row of their result comes from that row of their operand.
_BY_ROWS = frozenset(
    """
    row_sums running_sums row_products running_products row_maxima running_maxima sorted_rows sorting_order
    row_means row_variances row_softmax row_log_sum_exp integer_running_sums
    """.split()  # noqa: SIM905
)
_NOT_BY_ELEMENTS = frozenset(("overwrite", "scatter", "scatter_add", "windows", "convolve"))
_WITHOUT_BOUNDS = frozenset(("unwritten", "no_rule"))
# A multiplication in a matrix product costs so many times less than an element of any other node.
_PRODUCT_SPEED = 32
_DEEPEST = 150
_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "integer_add": lambda node, x, y: x + y,
    "integer_multiply": lambda node, x, y: x * y,
    "floor_divide": lambda node, x, y: x // y,
    "negate": lambda node, x: -x,
    "wrapped_to": lambda node, x: x.to(getattr(torch, node.name)).long(),
    "index": lambda node, x: x % node.lists[0][0],
    "gather": lambda node, x, places: x.reshape(-1)[places],
    "reshape": lambda node, x: x.reshape(node.shape),
    "view": lambda node, x: x.clone().reshape(-1).as_strided(node.shape, node.lists[0], node.lists[1][0]),
}


class TooCostlyError(Exception):
    pass


def cost_of(value: Value) -> int:
    """In elements."""
    if value.op == "batched_product":
        return value.size * (2 + value.operands[0].shape[-1] // _PRODUCT_SPEED)
    if value.op == "convolve":
        return value.size * (2 + math.prod(value.operands[1].shape[1:]) // 4)
    return value.size * (4 if value.op == "row_softmax" else 1)


class Tile:
    """Each `part` raises TooCostlyError once they all would cost more than `budget` together."""

    def __init__(self, inputs: Tensors, budget: int, device: Any) -> None:
        self._given, self._budget, self._device = inputs, budget, device
        # The elements of the call's inputs that it needs, on the host.
        self.inputs: Tensors = {}
        self._known: dict[tuple[Value, int], tuple[Value, Any]] = {}
        self._depth = 0

    def _spend(self, cost: int) -> None:
        self._budget -= cost
        if self._budget < 0 or self._depth > _DEEPEST:
            raise TooCostlyError

    def _expect(self, cost: int) -> None:
        """Before the positions are made. The operands' own parts pay for them."""
        self._spend(cost)
        self._budget += cost

    def part(self, value: Value, places: Any) -> Value:
        """The elements at these row-major positions, in the shape of `places`."""
        # The positions are kept too, so that no others take their id.
        if (value, id(places)) not in self._known:
            self._depth += 1
            self._spend(0 if value.op in ("reshape", "view") else places.numel())
            self._known[value, id(places)] = (self._cut(value, places), places)
            self._depth -= 1
        return self._known[value, id(places)][0]

    def _range(self, count: int) -> Any:
        return torch.arange(count, device=self._device)

    def _cut(self, value: Value, places: Any) -> Value:
        shape = tuple(places.shape)
        if value.op in _WITHOUT_BOUNDS:
            return Value("unwritten", shape)
        if value.op in ("input", "constant"):
            whole = self._given[value.name] if value.op == "input" else value.numbers
            return self._leaf(whole.reshape(-1)[places.to(whole.device)], value.op)
        if value.op == "reshape":
            return self.part(value.operands[0], places)
        if value.op == "view":
            return self._view(value, places)
        if value.op in _BY_ROWS:
            return self._rows(value, places)
        if value.op == "batched_product":
            return self._product(value, places)
        if value.op == "concatenate":
            return self._joined(value, places)
        if (
            value.op == "gather"
            and (sources := self._known_places(self.part(value.operands[1], places))) is not None
        ):
            return self.part(value.operands[0], sources.expand(shape))
        if value.op == "gather" or value.op in _NOT_BY_ELEMENTS:
            return _gathered(self._whole(value), places)
        one = places.new_zeros(1)
        operands = tuple(self.part(own, one if own.size == 1 else places) for own in value.operands)
        single = all(own.size == 1 for own in operands)
        return Value(value.op, (1,) if single else shape, operands, value.lists, value.name).expand(
            shape or (1,)
        )

    def _leaf(self, numbers: Any, op: str) -> Value:
        if op == "constant":
            return constant(numbers.cpu())
        name = f"part{len(self.inputs)}"
        self.inputs[name] = numbers.cpu().contiguous()
        return Value("input", tuple(numbers.shape), name=name)

    def _view(self, value: Value, places: Any) -> Value:
        strides, (offset,) = value.lists
        sources, rest = torch.full_like(places, offset), places
        for size, stride in zip(value.shape[::-1], list(strides)[::-1], strict=True):
            if size > 1:
                sources += rest % size * stride
                rest = rest // size
        if all(stride or size == 1 for size, stride in zip(value.shape, strides, strict=True)):
            return self.part(value.operands[0], sources)
        distinct, order = sources.unique(return_inverse=True)
        if len(distinct) == sources.numel():
            return self.part(value.operands[0], sources)
        return _gathered(self.part(value.operands[0], distinct), order)

    def _rows(self, value: Value, places: Any) -> Value:
        (operand,) = value.operands
        width, own_width = operand.shape[-1], value.shape[-1]
        rows, order = (places // own_width).unique(return_inverse=True)
        self._spend(len(rows) * width * (3 if value.op == "row_softmax" else 0))
        self._expect(len(rows) * width)
        part = self.part(operand, rows.unsqueeze(1) * width + self._range(width))
        whole_rows = Value(value.op, (len(rows), own_width), (part,), value.lists, value.name)
        return _gathered(whole_rows, order * own_width + places % own_width)

    def _product(self, value: Value, places: Any) -> Value:
        (_, height, width), depth = value.shape, value.operands[0].shape[-1]
        found = [
            own.unique(return_inverse=True)
            for own in (places // (height * width), places // width % height, places % width)
        ]
        (batches, rows, columns), orders = zip(*found, strict=True)
        shape = (len(batches), len(rows), len(columns))
        self._spend(math.prod(shape) * (depth // _PRODUCT_SPEED))
        self._expect(shape[0] * (shape[1] + shape[2]) * depth)
        batches, rows, terms = batches.view(-1, 1, 1), rows.view(-1, 1), self._range(depth)
        sources = (
            (batches * height + rows) * depth + terms,
            (batches * depth + terms.view(-1, 1)) * width + columns,
            (batches * height + rows) * width + columns,
        )
        product = Value(value.op, shape, tuple(map(self.part, value.operands, sources)))
        return _gathered(product, (orders[0] * shape[1] + orders[1]) * shape[2] + orders[2])

    def _joined(self, value: Value, places: Any) -> Value:
        flat, first = places.reshape(-1), 0
        parts: list[Value] = []
        order = torch.empty_like(flat)
        for operand in value.operands:
            chosen = ((flat >= first) & (flat < first + operand.size)).nonzero().view(-1)
            if len(chosen):
                order[chosen] = sum(own.size for own in parts) + self._range(len(chosen))
                parts.append(self.part(operand, flat[chosen] - first))
            first += operand.size
        return _gathered(Value("concatenate", (len(flat),), tuple(parts)), order.view(places.shape))

    def _whole(self, value: Value) -> Value:
        nodes = needed_for([value])
        self._spend(sum(map(cost_of, nodes)))
        self.inputs |= {own.name: self._given[own.name].cpu() for own in nodes if own.op == "input"}
        return value

    def _known_places(self, value: Value) -> Any:
        """Positions that follow from integers alone, or else None."""
        if value.op in ("input", "constant"):
            numbers = self.inputs[value.name] if value.op == "input" else value.numbers
            return (
                None
                if value.op == "input" and numbers.is_floating_point()
                else numbers.to(self._device, torch.int64)
            )
        if value.op not in _ON_INTEGERS:
            return None
        operands = [self._known_places(own) for own in value.operands]
        return None if any(own is None for own in operands) else _ON_INTEGERS[value.op](value, *operands)


def _gathered(value: Value, places: Any) -> Value:
    in_order = torch.arange(value.size, device=places.device) if places.numel() == value.size else None
    if in_order is not None and places.reshape(-1).equal(in_order):
        return value.reshape(places.shape)
    return Value("gather", tuple(places.shape), (value, constant(places.cpu())))
