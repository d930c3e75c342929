"""Cases past 2^31 and 2^32 elements, where a 32-bit offset wraps.

Each is a small case that lies at the far end of huge tensors, whose other elements are zeros. So only that
small case is judged, which takes an axis whose last rows do not depend on the others.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

import torch

from conformance.cases import integers
from conformance.cases.gradients import GRADIENT
from conformance.cases.probing import Prober
from conformance.cases.variations import Variations
from conformance.tracing.axes import Shapes, Sizes, shapes_of
from conformance.tracing.host_mode import Tensors

BITS = (31, 32)
# No offset wraps at this size.
HARMLESS_BITS = 24
# Of the tensors that grow, those with so many of the widest rows each get past 2^31.
_MOST_WIDTHS = 3


@dataclass(frozen=True)
class Growth:
    """How a small case becomes a huge one."""

    # Of the inputs and outputs that grow.
    shapes: Shapes = field(default_factory=dict)
    # What is added to indices, so that they follow their rows.
    shifts: dict[str, int] = field(default_factory=dict)
    # The small case's share of the outputs, if they grow.
    share: float = 0
    # Or else an input with one of its dimensions, along which its elements lie so far apart.
    strides: dict[str, tuple[int, int]] = field(default_factory=dict)

    def as_text(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def of(cls, text: str) -> Growth:
        return cls(**json.loads(text))

    def halfway_from(self, small: Shapes) -> Growth:
        shapes = {
            name: tuple((a + b) // 2 for a, b in zip(small[name], own, strict=True))
            for name, own in self.shapes.items()
        }
        return Growth(shapes)

    def grown(self, name: str, tensor: Any, zeros: Callable[[Any, Any], Any]) -> Any:
        """`zeros` makes a tensor of a shape, like another."""
        if name in self.strides:
            dimension, stride = self.strides[name]
            moved = tensor.movedim(dimension, 0)
            rows = zeros([len(moved), stride], tensor)
            return rows[:, : moved[0].numel()].view(moved.shape).copy_(moved).movedim(0, dimension)
        if name in self.shifts:
            tensor = torch.where(tensor < 0, tensor, tensor + self.shifts[name])
        if name not in self.shapes:
            return tensor
        # Its dimensions keep their order in memory.
        order = sorted(range(tensor.dim()), key=lambda own: -tensor.stride(own))
        huge = zeros([self.shapes[name][own] for own in order], tensor)
        huge = huge.permute([order.index(own) for own in range(len(order))])
        end_of(huge, tensor.shape).copy_(tensor)
        return huge


def end_of(tensor: Any, shape: Any) -> Any:
    if tensor.dim() != len(shape):
        return tensor
    return tensor[
        tuple(slice(max(own - size, 0), None) for own, size in zip(tensor.shape, shape, strict=True))
    ]


class Grower:
    """For one axis. `make` gives the inputs of the prober's reference at some sizes."""

    def __init__(
        self,
        axis: str,
        sizes: Sizes,
        variations: Variations,
        prober: Prober,
        make: Callable[[Sizes], Tensors | None],
    ) -> None:
        self._variations, self._size = variations, sizes[axis]
        self._tensors, doubled = make(sizes), make(sizes | {axis: 2 * sizes[axis]})
        self._small: Shapes = {}
        self._doubled: Shapes = {}
        found = [None if own is None else prober.recorded(own) for own in (self._tensors, doubled)]
        self.is_possible = False
        if self._tensors is None or doubled is None or found[0] is None or found[1] is None:
            return
        self._outputs = found[0][1]
        self._small, self._doubled = (
            shapes_of(self._tensors | self._outputs),
            shapes_of(doubled | found[1][1]),
        )
        growth = self.by(self._size)
        inputs = {
            name: growth.grown(name, own, lambda shape, like: like.new_zeros(shape))
            for name, own in self._tensors.items()
        }
        is_linear = all(
            math.prod(self._doubled[name]) in (math.prod(own), 2 * math.prod(own))
            for name, own in self._small.items()
        )
        # A sum over the axis would have one block go through all of it.
        moved = prober.recorded(inputs) if is_linear and (growth.shifts or growth.share) else None
        self.is_possible = moved is not None and all(
            torch.allclose(end_of(moved[1][name], own.shape).double(), own.double(), 2**-6, 0, equal_nan=True)
            for name, own in self._outputs.items()
        )

    def by(self, rows: int) -> Growth:
        """With so many more in front."""
        shapes = {
            name: tuple(
                a + (b - a) * rows // self._size for a, b in zip(own, self._doubled[name], strict=True)
            )
            for name, own in self._small.items()
        }
        limits = {
            name: own.limit for name, own in self._variations.roles.items() if own.kind == integers.INDICES
        }
        shifts = {name: own.at(shapes) - own.at(self._small) for name, own in limits.items() if own}
        grown = {name: own for name, own in shapes.items() if own != self._small[name]}
        # A table that is updated is an output too, and is written only where it is indexed.
        has_more_work = not any(shifts.values()) and any(
            name in self._outputs or name.startswith(GRADIENT) for name in grown
        )
        share = self._size / (self._size + rows) if has_more_work else 0
        return Growth(grown, {name: own for name, own in shifts.items() if own}, share)

    def past(self, bits: int, multiple: int) -> Iterator[tuple[str, int, Growth]]:
        """Each with the tensor that gets there, and the size of the axis."""
        widths = {
            math.prod(self._small[name]) / self._size: name for name in reversed(self.by(self._size).shapes)
        }
        for width in sorted(widths, reverse=True)[: _MOST_WIDTHS if bits == BITS[0] else 1] if widths else ():
            step = math.lcm(self._size, multiple, 256 if width < 1 << 12 else 1)
            rows = math.ceil(2**bits / max(width, 1) / step) * step
            growth, roles = self.by(rows), self._variations.roles
            fits = all(
                roles[name].limit.at(self._small) + shift <= roles[name].most  # type: ignore[union-attr]
                for name, shift in growth.shifts.items()
            )
            if fits and max(map(math.prod, growth.shapes.values())) < 1 << 36:
                yield widths[width], self._size + rows, growth


def far_apart(name: str, shape: tuple[int, ...], dimension: int, bits: int) -> Growth | None:
    """Its last slice along that dimension starts past 2^bits, with a stride that 32 bits still hold."""
    stride = (2**bits // (shape[dimension] - 1) // 256 + 1) * 256 if shape[dimension] > 1 else 0
    return Growth(strides={name: (dimension, stride)}) if math.prod(shape) < stride < 2**31 else None
