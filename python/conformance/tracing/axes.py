"""The sizes that may vary, and which of them vary together."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence

from conformance.tracing.arguments import DefinitionError
from conformance.tracing.host_mode import Tensors

# For each dimension of a tensor, a name if its size may vary. Those of one name are one axis.
NamedAxes = Mapping[str, Sequence[str | None]]
Shapes = dict[str, tuple[int, ...]]
# By the axes' names.
Sizes = dict[str, int]
# A tensor, and the number of one of its dimensions.
Dimension = tuple[str, int]


# A workspace of so many elements has room for any made case, since those are small.
_AMPLE = 1 << 22


def shapes_of(tensors: Tensors) -> Shapes:
    return {name: tuple(tensor.shape) for name, tensor in tensors.items()}


def dimensions_of(shapes: Shapes) -> dict[Dimension, int]:
    return {(name, number): size for name, shape in shapes.items() for number, size in enumerate(shape)}


class Axes:
    """An axis has the size of its shortest dimension. The others keep their ratio to that.

    The tensors in `offsets`, such as cumulative lengths, have one more element than their axis says.
    """

    def __init__(self, shapes: Shapes, named: NamedAxes, offsets: Collection[str] = ()) -> None:
        self.shapes, self._offsets = shapes, frozenset(offsets)
        self.dimensions: dict[str, list[Dimension]] = {}
        for name, axes in named.items():
            if name not in shapes:
                raise DefinitionError(f"axes names {name!r}, but the tensors are {', '.join(shapes)}")
            if isinstance(axes, str) or not isinstance(axes, Sequence) or len(axes) != len(shapes[name]):
                raise DefinitionError(
                    f"axes needs a name or None for each of the {len(shapes[name])} axes of {name}"
                )
            for number, axis in enumerate(axes):
                if axis is not None:
                    self.dimensions.setdefault(axis, []).append((name, number))
        self.names = {name: tuple(named.get(name, [None] * len(own))) for name, own in shapes.items()}
        self.sizes = self.sizes_in(shapes)
        self.roomy: Sequence[Dimension] = ()
        self._powers: Mapping[str, int] = {}

    def give_room(self, dimensions: Sequence[Dimension], powers: Mapping[str, int]) -> None:
        """Those of a workspace. They grow with that power of each axis, and never shrink."""
        self.roomy, self._powers = dimensions, powers

    def _length(self, shapes: Shapes, dimension: Dimension) -> int:
        return shapes[dimension[0]][dimension[1]] - (dimension[0] in self._offsets)

    def sizes_in(self, shapes: Shapes) -> Sizes:
        return {
            axis: min(self._length(shapes, own) for own in dimensions)
            for axis, dimensions in self.dimensions.items()
        }

    def lengths_of(self, axis: str) -> list[int]:
        """Of its dimensions in the example."""
        return [self._length(self.shapes, own) for own in self.dimensions[axis]]

    def shapes_at(self, sizes: Mapping[str, int]) -> Shapes:
        shapes = {name: list(shape) for name, shape in self.shapes.items()}
        for axis, size in sizes.items():
            for (name, number), length in zip(self.dimensions[axis], self.lengths_of(axis), strict=True):
                scaled = length * size // self.sizes[axis] if self.sizes[axis] else size
                shapes[name][number] = scaled + (name in self._offsets)
        for name, number in [own for own in self.roomy if math.prod(self.shapes[own[0]]) < _AMPLE]:
            shapes[name][number] *= math.prod(
                max(-(-size // max(self.sizes[axis], 1)), 1) ** self._powers[axis]
                for axis, size in sizes.items()
                if axis not in self.names[name]
            )
        return {name: tuple(shape) for name, shape in shapes.items()}

    def is_last(self, axis: str) -> bool:
        """In some tensor."""
        return any(number == len(self.shapes[name]) - 1 for name, number in self.dimensions[axis])

    def declaration_without(self, fixed: Collection[str]) -> str:
        """The argument that lets all other axes vary."""
        kept = [axis for axis in self.sizes if axis not in fixed]
        labels = {axis: axis if axis.isidentifier() else f"n{i}" for i, axis in enumerate(kept)}
        named = {name: tuple(labels.get(own or "") for own in axes) for name, axes in self.names.items()}
        return f"axes={ {name: own for name, own in named.items() if any(own)} }".replace("'", '"')
