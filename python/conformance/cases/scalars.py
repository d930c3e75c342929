"""The numbers among a call's arguments: which of them the reference uses, and other values for factors."""

from __future__ import annotations

import math
from collections.abc import Collection

import torch

from conformance.cases.probing import Prober
from conformance.cases.variations import Ranges
from conformance.tracing.axes import shapes_of
from conformance.tracing.host_mode import bytes_of
from conformance.tracing.program import Program

# A smaller integer is more likely the number of an axis than the length of one.
_LEAST_LENGTH = 4
# Each takes a few runs of the reference, and a model's configuration may hold hundreds.
_MOST_PROBED = 16


def _are_same(a: Program, b: Program) -> bool:
    steps = [[(own.path, repr(own.arguments)) for own in program.steps] for program in (a, b)]
    constants = zip(a.constants.values(), b.constants.values(), strict=False)
    return steps[0] == steps[1] and all(x.is_meta or bytes_of(x).equal(bytes_of(y)) for x, y in constants)


def _candidates(value: float) -> tuple[float, float]:
    # A tiny one, such as an epsilon, hardly shows in the results. One below 1 may be a probability.
    if abs(value) < 0.01:
        return 0.625 * value, 0.375
    return 0.625 * value, 3 * value if abs(value) >= 1 else (value + math.copysign(1, value)) / 2


class Scalars:
    def __init__(self, prober: Prober, keep: Collection[str], ranges: Ranges) -> None:
        self._prober, self._ranges = prober, ranges
        given = prober.reference.callee.scalars()
        self.integers = {name: own for name, own in given.items() if isinstance(own, int)}
        self._floats = {name: own for name, own in given.items() if isinstance(own, float)}
        lengths = [name for name, own in self.integers.items() if own >= _LEAST_LENGTH]
        floats = [name for name, own in self._floats.items() if math.isfinite(own) and name not in keep]
        self._tensors = prober.example_to_probe() if self.integers or floats else {}
        self._usual = prober.recorded(self._tensors) if self.integers or floats else None
        # Those that only the kernel uses. They may say something of its tensors, such as a size.
        self.unused = {name: given[name] for name in lengths[:_MOST_PROBED] if not self._matters(name, 2)}
        self.unused |= {name: given[name] for name in floats[:_MOST_PROBED] if not self._matters(name, 0.375)}
        self.others: dict[str, list[float]] = {
            name: [] if name in self.unused else self._others(name) for name in floats[:_MOST_PROBED]
        }

        factors = [
            name
            for name in list(self.integers)[:_MOST_PROBED]
            if name not in (*keep, *ranges) and self._is_factor(name)
        ]
        self.others |= {name: [self.integers[name] + 2] for name in factors}

    def _is_factor(self, name: str) -> bool:
        """Whether an integer stands for a float, as in scale=1."""
        other = self._with(name, self.integers[name] + 2)
        if not (other and self._usual) or len(other.steps) != len(self._usual[0].steps):
            return False
        pairs = zip(other.steps, self._usual[0].steps, strict=True)
        changed = [a for a, b in pairs if repr(a.arguments) != repr(b.arguments)]
        return bool(changed) and all(
            own.name in ("mul", "add", "sub") and own.targets[0].dtype.is_floating_point for own in changed
        )

    def _matters(self, name: str, step: float) -> bool:
        value = (self.integers | self._floats)[name]
        other = self._with(name, value + step)
        return not (other and self._usual and _are_same(other, self._usual[0]))

    def _others(self, name: str) -> list[float]:
        value, (least, most) = self._floats[name], self._ranges.get(name, (-math.inf, math.inf))
        # Such as the two ends of a clamp, which must stay in their order.
        near = [own for own in self._floats.values() if own != value and value and 0.1 < own / value < 10]
        # A case file holds them as float32.
        wanted = {
            torch.tensor(min(max(own, least), most), dtype=torch.float32).item() for own in _candidates(value)
        }
        return [
            own
            for own in sorted(wanted)
            if own != value and least <= own <= most and all((own < end) == (value < end) for end in near)
            if self._with(name, own)
        ]

    def _with(self, name: str, value: float) -> Program | None:
        """None if the reference rejects that value, or gives other shapes for it."""
        other = self._prober.recorded(self._tensors, {name: value})
        return (
            other[0] if other and self._usual and shapes_of(other[1]) == shapes_of(self._usual[1]) else None
        )

    def speaks_of(self, size: int) -> bool:
        """Whether an unused one is that size, or a scale that follows from it."""
        meant = (size, 1 / size, size**-0.5) if size > 1 else ()
        return any(math.isclose(own, other, rel_tol=1e-6) for own in self.unused.values() for other in meant)
