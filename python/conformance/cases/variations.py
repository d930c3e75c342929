"""Makes the inputs of a case from the example."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from conformance.cases import integers, stresses
from conformance.cases.drawing import floats_like, generator_for, repeated
from conformance.cases.integers import Role
from conformance.cases.layouts import Layouts, without_repeats
from conformance.cases.recipe import Recipe, apart_in
from conformance.tracing.axes import Axes, Shapes, Sizes, shapes_of
from conformance.tracing.host_mode import Tensors
from conformance.values.long_sums import LONG_SUM

Ranges = Mapping[str, tuple[float, float]]

_MOST_THINNED = 3


@dataclass
class Variations:
    layouts: Layouts
    axes: Axes
    # The float inputs whose values may change, and the roles of all other inputs that are no floats.
    free: tuple[str, ...]
    roles: dict[str, Role]
    seed: int = 0
    ranges: Ranges = field(default_factory=dict)
    # Integer inputs that say the same in the example, each with the first of them. They go on doing so.
    first_alike: dict[str, str] = field(default_factory=dict)
    # Those that the reference searches in.
    ascending: tuple[str, ...] = ()
    # Whether an axis may be longer than in the example.
    may_grow: bool = True

    @property
    def never_zero(self) -> list[str]:
        """The free inputs whose ranges have no zero."""
        ranges = {name: self.ranges[name] for name in self.free if name in self.ranges}
        return [name for name, (least, most) in ranges.items() if not least <= 0 <= most]

    @property
    def has_an_input_of_one_sign(self) -> bool:
        # Not every device can compare 8-bit floats.
        tensors = (self.layouts.example[name] for name in self.free)
        wide = (own.half() if own.itemsize == 1 else own for own in tensors if own.numel() > 1)
        return any(not own.amin() < 0 < own.amax() for own in wide)

    @property
    def of_one_shape(self) -> list[tuple[str, ...]]:
        """The free inputs, in groups."""
        shapes = self.axes.shapes
        groups = (tuple(own for own in self.free if shapes[own] == shapes[name]) for name in self.free)
        return list(dict.fromkeys(groups))

    @property
    def thinned(self) -> list[tuple[str, ...]]:
        """The groups that get stresses.SPARSE if the reference has a long sum."""
        sizes = {own: math.prod(self.axes.shapes[own[0]]) for own in self.of_one_shape}
        return sorted((own for own in sizes if sizes[own] > LONG_SUM), key=lambda own: -sizes[own])[
            :_MOST_THINNED
        ]

    @property
    def mostly_zeros(self) -> set[str]:
        """The inputs to which that can give zeros."""
        return {name for group in self.thinned for name in group}.difference(self.never_zero)

    def with_more_rows(self) -> Recipe | None:
        leading = [names[0] for names in self.axes.names.values() if names and names[0]]
        if (
            not (leading and self.may_grow)
            or max(tensor.numel() for tensor in self.layouts.example.values()) > 1 << 22
        ):
            return None
        # A cache may keep twice the room that it was asked for.
        return Recipe("more_rows", sizes={leading[0]: 3 * self.axes.sizes[leading[0]]})

    def make(self, recipe: Recipe) -> Tensors | None:
        """Dense tensors, where the example's copy lies. None if its integers can have no valid values."""
        if recipe.row:
            return self.cut(self.layouts.example, recipe.row[0], recipe.row[1], 1)
        doubled = (*recipe.doubled, *self.axes.roomy) if recipe.doubled else ()
        shapes = {
            name: tuple(size * (1 + ((name, number) in doubled)) for number, size in enumerate(shape))
            for name, shape in self.axes.shapes_at(recipe.sizes).items()
        }
        return self.at_shapes(shapes, recipe)

    def at_shapes(self, shapes: Shapes, recipe: Recipe, draws_floats: bool = True) -> Tensors | None:
        generator, tensors = generator_for(self.seed, recipe.name, self.layouts.device), {}
        for name, example in self.layouts.example.items():
            change = recipe.stress if name in recipe.stressed else ""
            is_apart = name in apart_in(recipe.attributes)
            if name not in self.roles:
                own, shape = example, shapes[name]
                if example.shape != shape or (is_apart and name in self.free):
                    own = floats_like(example, shape, generator) if draws_floats else repeated(example, shape)
                own = self._stressed(name, own, recipe, generator) if change else own
                tensors[name] = own if own is example else self._within_range(name, own)
            elif (
                change
                or (is_apart and self.roles[name].changes)
                or self._has_other_limits(name, self.axes.shapes, shapes)
            ):
                tensors[name] = self._integers(name, change, shapes, recipe.name)
            else:
                tensors[name] = example
        if any(own is None for own in tensors.values()):
            return None
        return tensors | {name: tensors[name].sort().values for name in self.ascending}

    def _has_other_limits(self, name: str, before: Shapes, after: Shapes) -> bool:
        role = self.roles[name]
        return before[name] != after[name] or role.most_at(before) != role.most_at(after)

    def _integers(self, name: str, change: str, shapes: Shapes, purpose: str) -> Any:
        generator = generator_for(self.seed, f"{purpose} {self.first_alike.get(name, name)}")
        try:
            drawn = integers.drawn(
                self.roles[name], change, self.layouts.example[name], name, shapes, generator
            )
        except integers.ImpossibleError:
            return None
        return drawn.to(self.layouts.device)

    def _stressed(self, name: str, tensor: Any, recipe: Recipe, generator: Any) -> Any:
        view = self.layouts.views.get(name)
        distinct = without_repeats(tensor, view.strides) if view else tensor
        if recipe.stress == stresses.SPARSE:
            changed = stresses.thinned(distinct, recipe.terms, self.seed)
        elif recipe.stress in stresses.MOSTLY_FAR:
            changed = stresses.mostly_far(
                distinct, recipe.terms, self.seed, stresses.MOSTLY_FAR[recipe.stress]
            )
        elif recipe.stress == stresses.FEW_STEPS:
            largest = torch.finfo(tensor.dtype).max
            least, most = self.ranges.get(name, (-largest, largest))
            ends = max(least, -largest), min(most, largest)
            changed = stresses.in_few_steps(distinct, recipe.terms, self.seed, *ends)
        else:
            changed = stresses.stressed(distinct, recipe.stress, generator)
        return changed.expand(tensor.shape).contiguous()

    def _within_range(self, name: str, tensor: Any) -> Any:
        if name not in self.ranges:
            return tensor
        least, most = self.ranges[name]
        values = tensor.double().nan_to_num(least, most, least).clamp(least, most).to(tensor.dtype).double()
        # An end that the type lacks is rounded outwards as often as not.
        if tensor.itemsize > 1:
            ends = torch.tensor([least, most], dtype=torch.float64).to(tensor.dtype)
            low, high = ends.nextafter(ends.new_tensor([math.inf, -math.inf])).tolist()
        else:
            low, high = self.layouts.example[name].double().aminmax()
        return torch.where(values < least, low, torch.where(values > most, high, values)).to(tensor.dtype)

    def cut(self, tensors: Tensors, axis: str, first: int, size: int) -> Tensors | None:
        """Part of one axis. Integers that are then invalid are drawn anew."""
        before = shapes_of(tensors)
        sizes: Sizes = self.axes.sizes_in(before)
        shapes, part = before | self.axes.shapes_at(sizes | {axis: size}), dict(tensors)
        for name, number in self.axes.dimensions[axis]:
            start = before[name][number] * first // sizes[axis]
            start = min(start, before[name][number] - shapes[name][number])
            part[name] = part[name].narrow(number, start, shapes[name][number])
            part[name] = part[name].clone(memory_format=torch.contiguous_format)
        for name, role in self.roles.items():
            if self._has_other_limits(name, before, shapes) and not integers.is_valid(
                role, part[name], shapes
            ):
                part[name] = self._integers(name, "", shapes, "cut")
        return None if any(own is None for own in part.values()) else part
