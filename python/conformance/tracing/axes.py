"""The sizes that may vary."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from conformance.tracing.arguments import DefinitionError
from conformance.tracing.host_mode import Tensors

# For each axis of a tensor, a name if its size may vary. Axes of one name vary together.
NamedAxes = Mapping[str, Sequence[str | None]]
Shapes = dict[str, tuple[int, ...]]


def shapes_of(tensors: Tensors) -> Shapes:
    return {name: tuple(tensor.shape) for name, tensor in tensors.items()}


class Axes:
    def __init__(self, example: Tensors, named: NamedAxes) -> None:
        self._shapes = shapes_of(example)
        # The example's, by the axes' names.
        self.sizes: dict[str, int] = {}
        for name, axes in named.items():
            if name not in example:
                raise DefinitionError(f"axes names {name!r}, but the tensors are {', '.join(example)}")
            shape = self._shapes[name]
            if isinstance(axes, str) or not isinstance(axes, Sequence) or len(axes) != len(shape):
                raise DefinitionError(
                    f"axes needs a name or None for each of the {len(shape)} axes of {name}"
                )
            for axis, size in zip(axes, shape, strict=True):
                if axis is not None and self.sizes.setdefault(axis, size) != size:
                    raise DefinitionError(f"the axis {axis!r} has the sizes {self.sizes[axis]} and {size}")
        self.names = {name: tuple(named.get(name, [None] * len(own))) for name, own in self._shapes.items()}

    def shapes_at(self, sizes: Mapping[str, int]) -> Shapes:
        return {
            name: tuple(sizes.get(axis or "", own) for axis, own in zip(self.names[name], shape, strict=True))
            for name, shape in self._shapes.items()
        }
