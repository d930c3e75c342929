"""From one example, the inputs that its author would not have tried."""

from __future__ import annotations

import math
import zlib
from collections.abc import Collection, Iterator
from typing import Any

import torch

from conformance.cases import stresses
from conformance.cases.layouts import Layouts, without_repeats
from conformance.cases.recipe import EXAMPLE, Recipe
from conformance.tracing.axes import Axes, Shapes
from conformance.tracing.host_mode import Tensors

# Each of so many float inputs is stressed alone too, and each of so many gets NaNs.
_MOST_SINGLED_OUT, _MOST_WITH_NANS = 3, 12
# A case may have this many elements in its largest tensor, or four times the example's.
_ROOM = 1 << 15


def generator_for(seed: int, purpose: str, device: Any = "cpu") -> Any:
    """Its numbers are not those of a user's `torch.manual_seed(seed)`."""
    return torch.Generator(device).manual_seed(zlib.crc32(f"{seed} {purpose}".encode()))


def value_cases_for(free_inputs: int) -> int:
    return (
        1
        + len(stresses.OF_ALL) * (free_inputs > 0)
        + len(stresses.OF_ONE) * min(free_inputs, _MOST_SINGLED_OUT)
    )


class Variations:
    """Inputs in `keep`, and integers, have only their example's values."""

    def __init__(
        self, layouts: Layouts, axes: Axes, keep: Collection[str], seed: int, has_non_finite: bool = True
    ) -> None:
        self.layouts, self.axes, self._seed = layouts, axes, seed
        self._has_non_finite = has_non_finite
        kept_views = [layouts.views[name] for name in keep if name in layouts.views]
        self.free = tuple(
            name
            for name, tensor in layouts.example.items()
            if tensor.is_floating_point() and tensor.numel() > 0
            if name not in keep and layouts.views.get(name) not in kept_views
        )
        # Named axes that come first in some tensor.
        self._leading = list(dict.fromkeys(names[0] for names in axes.names.values() if names and names[0]))

    def recipes(self) -> Iterator[Recipe]:
        yield Recipe(EXAMPLE)
        if self.layouts.views:
            yield Recipe("other_neighbours")
        for stress in stresses.OF_ALL if self.free else ():
            yield Recipe(stress, stress=stress, stressed=self.free)
        for number, name in enumerate(self.free[:_MOST_WITH_NANS]):
            for stress in stresses.OF_ONE if number < _MOST_SINGLED_OUT else ["nan_in"]:
                if self._has_non_finite or stress not in stresses.NON_FINITE:
                    yield Recipe(f"{stress}_{name}", stress=stress, stressed=(name,))
        for axis in self.axes.sizes:
            yield from self._sizes(axis)
        for axis in self._leading:
            count = self.axes.sizes[axis]
            for row in sorted({0, count // 2, count - 1}) if count > 1 else ():
                yield Recipe(f"{axis}_index_{row}_alone", sizes={axis: 1}, row=(axis, row))

    def with_more_rows(self) -> Recipe | None:
        if not self._leading or max(tensor.numel() for tensor in self.layouts.example.values()) > 1 << 22:
            return None
        # A cache may keep twice the room that it was asked for.
        return Recipe("more_rows", sizes={self._leading[0]: 3 * self.axes.sizes[self._leading[0]]})

    def _sizes(self, axis: str) -> Iterator[Recipe]:
        own = self.axes.sizes[axis]
        room = max(_ROOM, 4 * max(tensor.numel() for tensor in self.layouts.example.values()))
        powers = [1 << bits for bits in range(3, max(2 * own, 1024).bit_length() + 1)]
        sizes = {1, 2, 3, own - 1, own + 1, *(power + step for power in powers for step in (-1, 0, 1))}
        few = {other: min(size, 3) for other, size in self.axes.sizes.items()}
        for size in sorted(sizes - {0, -1, own}):
            # The other axes are made short, unless that would leave too few elements to show a fault.
            for others in ({}, few) if size <= own + 1 else (few,):
                chosen = {**others, axis: size}
                if max(map(math.prod, self.axes.shapes_at(chosen).values())) <= room:
                    yield Recipe(f"{axis}_{size}", sizes=chosen)
                    # A masked lane that counts as zero shows only beside negative values.
                    if self.free and size in (3, own + 1):
                        yield Recipe(
                            f"{axis}_{size}_negative", sizes=chosen, stress="negative", stressed=self.free
                        )
                    break

    def make(self, recipe: Recipe) -> Tensors:
        """Dense tensors, where the example's copy lies."""
        generator = generator_for(self._seed, recipe.name, self.layouts.device)
        if recipe.row:
            return self._cut_to(*recipe.row)
        tensors = self._resized(self.axes.shapes_at(recipe.sizes), generator)
        for name in recipe.stressed:
            tensor, view = tensors[name], self.layouts.views.get(name)
            distinct = without_repeats(tensor, view.strides) if view else tensor
            tensors[name] = (
                stresses.stressed(distinct, recipe.stress, generator).expand(tensor.shape).contiguous()
            )
        return tensors

    def _cut_to(self, axis: str, index: int) -> Tensors:
        def cut(name: str, tensor: Any) -> Any:
            places = [
                slice(index, index + 1) if own == axis else slice(None) for own in self.axes.names[name]
            ]
            return tensor[tuple(places)].contiguous()

        return {name: cut(name, tensor) for name, tensor in self.layouts.example.items()}

    def _resized(self, shapes: Shapes, generator: Any) -> Tensors:
        """With the example's own values, drawn at random."""

        def resized(example: Any, shape: tuple[int, ...]) -> Any:
            if shape == example.shape:
                return example
            if example.numel() == 0:
                return example.new_zeros(shape)
            return example.flatten()[
                torch.randint(example.numel(), shape, generator=generator, device=example.device)
            ]

        return {name: resized(self.layouts.example[name], shape) for name, shape in shapes.items()}
