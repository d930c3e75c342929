"""Other valid values for an integer input, by its role in the reference. integer_roles.py finds that."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch

from conformance.cases.drawing import picked_from, uniform
from conformance.tracing.axes import Dimension, Shapes

# Labels are compared, or used in a way that is not understood, and stay within the example's range.
INDICES, LENGTHS, LABELS, DATA, KEPT = "indices", "lengths", "labels", "data", "kept"
# The reference ignores it, and the kernel works in it.
WORKSPACE = "workspace"
# Three ways to tell the segments of an axis: their lengths, their starts, and their starts with the last end.
COUNTS, STARTS, OFFSETS = "counts", "starts", "offsets"

_OF_SEGMENTS = {"other": "other segments", "uneven": "one long segment", "empty": "an empty segment"}
# By role: the name of each change, and what it gives.
CHANGES: dict[str, dict[str, str]] = {
    INDICES: {
        "other": "any valid indices",
        "permuted": "its indices permuted",
        "repeated": "indices repeated",
    },
    LENGTHS: {"other": "other lengths", "longest": "the longest lengths", "shortest": "the shortest lengths"},
    LABELS: {"other": "other values"},
    DATA: {"other": "any values", "extreme": "extreme values", "near_zero": "values near zero"},
    KEPT: {},
    WORKSPACE: {},
    **dict.fromkeys((COUNTS, STARTS, OFFSETS), _OF_SEGMENTS),
}


class ImpossibleError(Exception):
    """No valid values exist at these shapes."""


@dataclass(frozen=True)
class Limit:
    """A length, as a factor times some dimensions. Of several that fit the example, the least holds."""

    products: tuple[tuple[int, tuple[Dimension, ...]], ...]

    def at(self, shapes: Shapes) -> int:
        return min(
            factor * math.prod(shapes[name][number] for name, number in dimensions)
            for factor, dimensions in self.products
        )

    @property
    def dimensions(self) -> set[Dimension]:
        return {own for _, dimensions in self.products for own in dimensions}


@dataclass(frozen=True)
class Role:
    kind: str
    # The least value, and the most whatever the shapes.
    least: int = 0
    most: int = 0
    # The axis that it indexes, masks or divides, and by how much a value stays below its length.
    limit: Limit | None = None
    margin: int = 0
    # Where no value may come twice: "everywhere", "in rows", or nowhere.
    distinct: str = ""
    # A value below the least that has a meaning of its own: the index of padding, or a length of 0.
    mark: int | None = None

    def most_at(self, shapes: Shapes) -> int:
        """Of segments, their total."""
        if self.limit and self.is_of_segments:
            return self.limit.at(shapes) - self.margin
        return min(self.most, self.limit.at(shapes) - self.margin) if self.limit else self.most

    @property
    def is_of_segments(self) -> bool:
        return self.kind in (COUNTS, STARTS, OFFSETS)

    @property
    def changes(self) -> dict[str, str]:
        changes = {
            name: own for name, own in CHANGES[self.kind].items() if name != "repeated" or not self.distinct
        }
        return changes | (
            {"marked": f"some {self.kind} of {self.mark}"} if changes and self.mark is not None else {}
        )


def _between(least: int, most: int, shape: Any, generator: Any) -> Any:
    if most < least:
        raise ImpossibleError
    return torch.randint(least, min(most + 1, 2**63 - 1), tuple(shape), generator=generator)


def _segments(role: Role, change: str, count: int, total: int, generator: Any) -> Any:
    count -= role.kind == OFFSETS
    filled = count - (change == "empty")
    if not 0 < filled <= total <= role.most:
        raise ImpossibleError
    cuts = (
        torch.arange(1, filled) if change == "uneven" else torch.randperm(total - 1, generator=generator) + 1
    )
    ends = torch.cat([cuts[: filled - 1].sort().values, torch.tensor([total])])
    lengths = torch.cat([ends.diff(prepend=ends.new_zeros(1)), ends.new_zeros(count - filled)])
    lengths = lengths[torch.randperm(count, generator=generator)]
    offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
    return {COUNTS: lengths, STARTS: offsets[:-1], OFFSETS: offsets}[role.kind]


def _indices(role: Role, change: str, example: Any, shape: tuple[int, ...], most: int, generator: Any) -> Any:
    width = math.prod(shape) if role.distinct == "everywhere" or not shape else shape[-1]
    if change == "permuted":
        rows = example.reshape(-1, width)
        return rows.gather(1, uniform(rows.shape, generator).argsort()).flip(0).view(shape)
    if role.distinct:
        if width > most + 1 - role.least:
            raise ImpossibleError
        orders = uniform([math.prod(shape) // width, most + 1 - role.least], generator).argsort()
        values = (orders[:, :width] + role.least).reshape(shape)
    else:
        values = _between(role.least, most, shape, generator)
        values.view(-1)[-1] = most
        values = picked_from(values.view(-1)[-2:], shape, generator) if change == "repeated" else values
    # A negative one stands for padding, or for a target that is ignored.
    marks = example if example.shape == shape else picked_from(example, shape, generator)
    return torch.where(marks < 0, marks, values)


def _data(role: Role, change: str, shape: tuple[int, ...], generator: Any) -> Any:
    if change == "near_zero":
        return _between(-3, 3, shape, generator).clamp_(role.least, role.most)
    if change == "extreme":
        return picked_from(torch.tensor([role.least, role.most]), shape, generator)
    return _between(role.least, role.most, shape, generator)


def drawn(role: Role, change: str, example: Any, name: str, shapes: Shapes, generator: Any) -> Any:
    """On the host. With no `change`, they are as ordinary as the example's. Raises ImpossibleError."""
    shape, most, own = shapes[name], role.most_at(shapes), example.cpu().long()
    if 0 in shape or example.numel() == 0:
        values = own.new_zeros(shape)
    elif role.is_of_segments:
        values = _segments(role, change, shape[0], most, generator)
    elif role.kind == INDICES:
        own = (
            own
            if change != "permuted" or own.shape == shape
            else drawn(role, "", own, name, shapes, generator)
        )
        values = _indices(role, change, own, shape, most, generator)
    elif role.kind == LENGTHS:
        least = min(role.least, max(most, 1))
        ends = {"longest": (most, most), "shortest": (least, least)}.get(change, (least, most))
        if most < least:
            raise ImpossibleError
        values = _between(*ends, shape, generator)
    elif role.kind in (KEPT, WORKSPACE) or (example.dtype == torch.bool and not change):
        values = picked_from(own, shape, generator)
    elif change:
        values = _data(role, change, shape, generator)
    else:
        values = _between(int(own.min()), int(own.max()), shape, generator)
    if change == "marked" and role.mark is not None:
        values.view(-1)[::3] = role.mark
    return values.to(example.dtype)


def is_valid(role: Role, tensor: Any, shapes: Shapes) -> bool:
    """Whether values that were valid still are, after they or an axis have been cut."""
    if role.limit is None or tensor.numel() == 0:
        return True
    return not role.is_of_segments and int(tensor.long().max()) <= role.most_at(shapes)
