"""Chooses sizes that differ in kind. Each new one may compile a kernel, so they are few."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from conformance.tracing.axes import Axes, Sizes

# Alone, odd, past a small tile, and a multiple of 16 that is no power of two.
_SHORT = (1, 3, 17, 48)
# Past one tile, exactly a tile, and past the usual limits of a block.
_LONG = (129, 256, 1025, 2049, 4097)
# For a kernel that refuses odd sizes.
_ALIGNED = tuple(sorted(factor << bits for factor in (1, 3) for bits in range(1, 8)))
# Primes, for a case in which all axes are ragged at once.
_RAGGED = (131, 67, 37, 19, 5, 3)
# The elements of a small case's largest tensor, and those that its reference computes.
_ROOM, _BUDGET = 1 << 15, 1 << 20
_ROOM_OF_A_WORKSPACE = 1 << 19
_TILE = 128


@dataclass(frozen=True)
class Traits:
    """What the reference shows of one axis."""

    # Its sizes are multiples of this.
    step: int = 1
    # The work grows with this power of its size.
    growth: float = 1
    # Whether the reference loops over it in Python.
    is_looped: bool = False
    takes_one: bool = True
    longest: int = _LONG[-1]


class SizeChooser:
    """`cost` is the example's."""

    def __init__(self, axes: Axes, traits: Mapping[str, Traits], cost: int, may_grow: bool) -> None:
        self.axes, self.traits, self._cost, self._may_grow = axes, traits, cost, may_grow

    def _load(self, sizes: Sizes) -> float:
        """Up to 1 for a small case."""
        if not self._may_grow and any(size > self.axes.sizes[axis] for axis, size in sizes.items()):
            return math.inf
        workspaces = {name for name, _ in self.axes.roomy}
        shares = (
            math.prod(shape)
            / (max(_ROOM_OF_A_WORKSPACE, math.prod(self.axes.shapes[name])) if name in workspaces else _ROOM)
            for name, shape in self.axes.shapes_at(sizes).items()
        )
        cost = self._cost * math.prod(
            (size / max(self.axes.sizes[axis], 1)) ** self.traits[axis].growth for axis, size in sizes.items()
        )
        return max([*shares, cost / _BUDGET])

    def _halved(self, sizes: Sizes, axis: str) -> int:
        step = self.traits[axis].step
        return max(sizes[axis] // 2 // step, 1) * step

    def smaller(self) -> Sizes:
        """Empty if the example is small. Halving keeps most of the alignment that a kernel may need."""
        sizes = dict(self.axes.sizes)
        for axis in sizes:
            while self.traits[axis].is_looped and sizes[axis] > max(32, self.traits[axis].step):
                sizes[axis] = self._halved(sizes, axis)
        # Batches and heads go first, then what is longer than a tile, and only then the rest.
        outer = [axis for axis, size in sizes.items() if size <= 64 and not self.axes.is_last(axis)]
        for axes, least, load in ((outer, 2, 1), (list(sizes), _TILE, 1), (list(sizes), 16, 4)):
            while self._load(sizes) > load and (
                able := [own for own in axes if least <= self._halved(sizes, own) < sizes[own]]
            ):
                axis = max(able, key=sizes.__getitem__)
                sizes[axis] = self._halved(sizes, axis)
        return {axis: size for axis, size in sizes.items() if size != self.axes.sizes[axis]}

    def _affordable(self, axis: str, sizes: Collection[int], others: Sizes, load: float) -> list[int]:
        most = max(load, 2 * self._load(others))
        fitting = {own for own in sizes if own > 0 and self._load(others | {axis: own}) <= most}
        return sorted(fitting - {others.get(axis, self.axes.sizes[axis])})

    def short(self, axis: str, others: Sizes) -> list[int]:
        traits, own = self.traits[axis], others.get(axis, self.axes.sizes[axis])
        sizes = {size * traits.step for size in _SHORT[:2]} | {
            _up_to(size, traits.step) for size in _SHORT[2:]
        }
        sizes |= {own + traits.step if self._may_grow else own - traits.step, 1}
        return self._affordable(axis, sizes - (set() if traits.takes_one else {1}), others, 2)

    def aligned(self, axis: str, others: Sizes) -> list[int]:
        sizes = {math.lcm(size, self.traits[axis].step) for size in _ALIGNED}
        return self._affordable(axis, [own for own in sizes if own <= self.traits[axis].longest], others, 2)

    def together(self, axes: list[str], others: Sizes) -> list[Sizes]:
        step = math.lcm(*(self.traits[axis].step for axis in axes))
        sizes = sorted(
            {_up_to(size, step) for size in (*_SHORT[1:], 32, _LONG[0], 128)} - {self.axes.sizes[axes[0]]}
        )
        chosen = [others | dict.fromkeys(axes, size) for size in sizes]
        return [own for own in chosen if self._load(own) <= max(4, 2 * self._load(others))]

    def like(self, axis: str, size: int, passed: Collection[int], refused: Collection[int]) -> int:
        """The next from `size` on of the kind that the kernel has taken."""
        if takes_only_powers(passed, refused):
            return 1 << (size - 1).bit_length()
        return _up_to(size, math.lcm(self.traits[axis].step, multiple_in(passed, refused)))

    def long(self, axis: str, others: Sizes, passed: Collection[int], refused: Collection[int]) -> list[int]:
        longest, own = self.traits[axis].longest, self.axes.sizes[axis]
        wanted = [size for size in _LONG if size <= longest and size != (2049 if longest > 2049 else 0)]
        wanted += [size for size in (own + 1, 2 * own + 1) if size > max(wanted, default=0)]
        sizes = {self.like(axis, size, passed, refused) for size in wanted} - {*passed, *refused}
        # These two are worth more work, which a fixed axis as long as a model's would otherwise forbid.
        needed = sizes & {self.like(axis, size, passed, refused) for size in (_LONG[0], own + 1)}
        return sorted(
            {*self._affordable(axis, sizes, others, 4), *self._affordable(axis, needed, others, 32)}
        )

    def ragged(self, passed: Mapping[str, set[int]], refused: Mapping[str, set[int]]) -> Sizes:
        """Each axis as long as there is room for, and no two alike."""
        levels = {axis: 0 for axis in self.axes.sizes if len(passed[axis]) > 1}

        def sizes() -> Sizes:
            wanted = {axis: _RAGGED[level] + 2 * i for i, (axis, level) in enumerate(levels.items())}
            return {axis: self.like(axis, size, passed[axis], refused[axis]) for axis, size in wanted.items()}

        for axis in levels:
            levels[axis] = int(self.traits[axis].longest < _RAGGED[0] + 2 * len(levels))
        while self._load(sizes()) > 1 and (able := [own for own in levels if levels[own] < len(_RAGGED) - 1]):
            # Those that are short in the example are meant to be.
            levels[max(able, key=lambda own: sizes()[own] / self.axes.sizes[own])] += 1
        return sizes() if self._load(sizes()) <= 4 else {}


def _up_to(size: int, step: int) -> int:
    return -(-size // step) * step


def multiple_in(passed: Collection[int], refused: Collection[int]) -> int:
    """Of which all that passed are multiples, if the refusals suggest that they must be."""
    multiple = math.gcd(*(set(passed) - {1} or [1]))
    return multiple if any(size % multiple for size in refused) else 1


def takes_only_powers(passed: Collection[int], refused: Collection[int]) -> bool:
    are_powers = all(size & (size - 1) == 0 for size in passed)
    return are_powers and any(
        size % max(min(passed, default=1), 2) == 0 and size & (size - 1) for size in refused
    )
