"""The numbers and flags among a call's arguments: which of them the reference uses, and other values."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterator
from typing import Any

import torch

from conformance.cases.probing import Prober
from conformance.cases.recipe import Attributes
from conformance.cases.variations import Ranges
from conformance.tracing.axes import shapes_of
from conformance.tracing.host_mode import Tensors, bytes_of
from conformance.tracing.program import Program

# A smaller integer is more likely the number of an axis than the length of one.
_LEAST_LENGTH = 4
# More than so many are first changed together, since a model's configuration may hold hundreds.
_MOST_PROBED_SINGLY = 4
_OTHER_VALUES = 2
_AXIS = re.compile("dim|axis|axes", re.IGNORECASE)
_CLAMPS = ("clamp", "hardtanh", "minimum", "maximum")
# An integer that first shows in one of these is a setting, even if it happens to equal a size.
_TAKE_SETTINGS = ("lt", "le", "gt", "ge", "eq", "ne", "sub", "add", "topk", "tril", "triu", "roll")


def _are_same(a: Program, b: Program) -> bool:
    steps = [[(own.path, repr(own.arguments)) for own in program.steps] for program in (a, b)]
    constants = zip(a.constants.values(), b.constants.values(), strict=False)
    return (
        steps[0] == steps[1]
        and a.outputs == b.outputs
        and all(x.is_meta or bytes_of(x).equal(bytes_of(y)) for x, y in constants)
    )


def _is_unsorted(program: Program) -> bool:
    """Its order is then one of many."""
    return any(own.arguments.get("sorted") is False for own in program.steps)


def _floats_beside(value: float) -> tuple[float, float]:
    # A tiny one, such as an epsilon, hardly shows in the results. One below 1 may be a probability.
    if abs(value) < 0.01:
        return 0.625 * value, 0.375
    return 0.625 * value, 3 * value if abs(value) >= 1 else (value + math.copysign(1, value)) / 2


def _integers_beside(value: int) -> list[int]:
    """The likeliest to be valid first. A count stays positive, and one that must divide a size can."""
    if value >= 2:
        return [value + 1, value // 2, 2 * value, value - 1]
    return [0, value + 2, value - 1] if value < 0 else [value + 2, 1 - value]


class Scalars:
    def __init__(self, prober: Prober, keep: Collection[str], ranges: Ranges) -> None:
        self._prober, self._ranges = prober, ranges
        self._given = given = {
            name: own for name, own in prober.reference.callee.scalars().items() if math.isfinite(own)
        }
        self.integers = {name: int(own) for name, own in given.items() if type(own) is int}
        has_any = bool(given or prober.reference.callee.nones())
        self._tensors = prober.example_to_probe() if has_any else {}
        self._usual = prober.recorded(self._tensors) if has_any else None
        self.device = "meta" if any(own.is_meta for own in self._tensors.values()) else "cpu"
        self._clamps = any(own.name.startswith(_CLAMPS) for own in prober.program.steps)
        self.used = used = set(self._used(list(given)))
        held = prober.reference.callee.numbers
        # Those that only the kernel uses. They may say something of its tensors, such as a size.
        self.unused = {
            name: own
            for name, own in given.items()
            if name not in (*used, *held)
            and (name not in keep if type(own) is float else own >= _LEAST_LENGTH)
        }
        self.others = {
            name: self._others(name) if name in used else self._tunings(name)
            for name in given
            if name not in keep and (name in used or name not in held)
        }
        # Flags that give it other results, or make it write to an input.
        self.of_other_calls = {
            name: not given[name]
            for name, others in self.others.items()
            if self.is_flag(name) and not others and self._is_other_call(name)
        }

    def with_value(self, name: str, value: Any) -> tuple[Program, Tensors] | None:
        return self._prober.recorded(self._tensors, {name: value})

    def matters(self, name: str, value: Any) -> bool:
        other = self.with_value(name, value)
        return not (other and self._usual and _are_same(other[0], self._usual[0]))

    def _is_other_call(self, name: str) -> bool:
        other = self.with_value(name, not self._given[name])
        # A kernel for inference need not train.
        is_meant = not name.endswith(".training") or self._given[name]
        return bool(is_meant and other and not _is_unsorted(other[0]))

    def _tunings(self, name: str) -> list[float]:
        """For what only the kernel reads. A float or an axis is more likely a constant of the reference."""
        value, example = self._given[name], self._prober.reference.example.values()
        if type(value) is bool:
            return [int(not value)]
        sizes = self._sizes()
        indices = [own for own in example if own.dtype in (torch.int32, torch.int64)]
        # Block sizes and splits are powers of two. Beside indices, one may be a bound or a page size.
        if type(value) is float or value < 1 or int(value).bit_count() != 1 or indices or _AXIS.search(name):
            return []
        if value > 1 and value in sizes:
            return []
        least, most = self._ranges.get(name, (1, math.inf))
        # A block may have to hold a whole row.
        holds_an_axis = any(value // 2 < size <= value for size in sizes)
        wanted = [2 * value, 4 * value if holds_an_axis or value == 1 else value // 2]
        return [own for own in wanted if least <= own <= most]

    def _sizes(self) -> set[int]:
        """Of the example's dimensions, and their products."""
        return {
            math.prod(own.shape[first:last])
            for own in self._prober.reference.example.values()
            for last in range(own.dim() + 1)
            for first in range(last)
        }

    def _used(self, names: list[str]) -> Iterator[str]:
        if len(names) <= _MOST_PROBED_SINGLY:
            yield from (name for name in names if self._matter([name]))
        elif self._matter(names):
            yield from self._used(names[: len(names) // 2])
            yield from self._used(names[len(names) // 2 :])

    def _matter(self, names: list[str]) -> bool:
        """Each gets another step, so that no two cancel."""
        values: Attributes = {
            name: not own if type(own) is bool else own + (2 + i) * (1 if type(own) is int else 0.1875)
            for i, name in enumerate(names)
            for own in [self._given[name]]
        }
        other = self._prober.recorded(self._tensors, values)
        return not (other and self._usual and _are_same(other[0], self._usual[0]))

    def _others(self, name: str) -> list[float]:
        value, (least, most) = self._given[name], self._ranges.get(name, (-math.inf, math.inf))
        if name.endswith(".training"):
            return []
        if type(value) is float:
            # A case file holds them as float32.
            clamped = (min(max(own, least), most) for own in _floats_beside(value))
            wanted = sorted({torch.tensor(own, dtype=torch.float32).item() for own in clamped})
        else:
            wanted = [int(not value)] if type(value) is bool else self._settings_beside(name)
        # Such as the two ends of a clamp, which must stay in their order.
        near = [
            own
            for own in self._given.values()
            if self._clamps and type(own) is type(value) and own != value and value and 0.1 < own / value < 10
        ]
        found: list[float] = []
        for own in dict.fromkeys(wanted):
            is_in_order = all((own < end) == (value < end) for end in near)
            if len(found) < _OTHER_VALUES and own != value and least <= own <= most and is_in_order:
                found += [own] if self._takes(name, own, type(value) is float) else []
        return found

    def _settings_beside(self, name: str) -> list[float]:
        value, example = self.integers[name], self._prober.reference.example.values()
        if self._is_factor(name):
            return [value + 2]
        # It may well stand for that size, and the kernel may take it as a stride.
        is_a_size = value >= _LEAST_LENGTH and value in self._sizes()
        if is_a_size and self._first_use_of(name) not in _TAKE_SETTINGS:
            return []
        # It may bound indices or lengths, as a number of experts does.
        indices = [own for own in example if own.dtype in (torch.int32, torch.int64) and own.numel()]
        # One that marks an index, as ignore_index does, shows only if it occurs.
        marks = [int(own.max()) for own in indices[:1] if value < -_LEAST_LENGTH]
        return [*marks, *(own for own in _integers_beside(value) if not (indices and 0 < own < value))]

    def _first_use_of(self, name: str) -> str:
        other = self.with_value(name, self.integers[name] - 1)
        pairs = zip(other[0].steps, self._usual[0].steps, strict=False) if other and self._usual else ()
        return next((a.name for a, b in pairs if repr(a.arguments) != repr(b.arguments)), "")

    def _is_factor(self, name: str) -> bool:
        """Whether an integer stands for a float, as in scale=1."""
        other = self.with_value(name, self.integers[name] + 2)
        if not (other and self._usual) or len(other[0].steps) != len(self._usual[0].steps):
            return False
        pairs = zip(other[0].steps, self._usual[0].steps, strict=True)
        changed = [(a, b) for a, b in pairs if repr(a.arguments) != repr(b.arguments)]
        return bool(changed) and all(
            a.name == b.name and a.name in ("mul", "add", "sub") and a.targets[0].dtype.is_floating_point
            for a, b in changed
        )

    def _takes(self, name: str, value: float, keeps_shapes: bool) -> bool:
        """Whether the reference does other work with it, and gives results of the same kind."""
        other = self.with_value(name, value)
        if not (other and self._usual) or list(other[1]) != list(self._usual[1]):
            return False
        if keeps_shapes:
            return shapes_of(other[1]) == shapes_of(self._usual[1])
        # A flag that makes it write to an input, such as inplace, is for another kind of call.
        written = [
            own.written & {p.storage for p in own.inputs.values()} for own in (other[0], self._usual[0])
        ]
        is_filled = all(own.numel() or not self._usual[1][name].numel() for name, own in other[1].items())
        return (
            written[0] == written[1]
            and is_filled
            and not _is_unsorted(other[0])
            and not _are_same(other[0], self._usual[0])
        )

    def is_flag(self, name: str) -> bool:
        return type(self._given[name]) is bool

    def text_of(self, name: str, value: float) -> str:
        return str(bool(value)) if self.is_flag(name) else f"{value:.8g}"

    def speaks_of(self, size: int) -> bool:
        """Whether an unused one is that size, or a scale that follows from it."""
        meant = (size, 1 / size, size**-0.5) if size > 1 else ()
        return any(math.isclose(own, other, rel_tol=1e-6) for own in self.unused.values() for other in meant)
