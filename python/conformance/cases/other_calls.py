"""Calls that are examples of their own: with a flag that changes the results, or a value in place of None."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from conformance.cases.drawing import generator_for, uniform
from conformance.cases.probing import Prober
from conformance.cases.scalars import Scalars
from conformance.tracing.axes import shapes_of
from conformance.tracing.graph import name_of

# Valid as a weight, a variance or a probability. The second is for the logarithm of a decay.
_POSITIVE, _NEGATIVE = (0.25, 1.0), (-1.0, -0.25)
_MOST_SHAPES_PROBED, _MOST_SHAPES = 40, 5
# What is meant where the reference would take anything.
_OF_NUMBERS = re.compile(
    "scal|eps|cap|alpha|temp|factor|limit|window|thresh|min|max|prob|smooth", re.IGNORECASE
)
_OF_INTEGERS = re.compile(r"len(gth)?s?$|ind(ex|ices)|(^|_)id[sx]?$|offsets|positions|counts", re.IGNORECASE)
_BY_COLUMNS = re.compile("bias|weight|gamma", re.IGNORECASE)


@dataclass(frozen=True)
class OtherCall:
    """The example with one argument changed."""

    name: str
    # A flag or a number, or else a tensor's type and shape.
    value: Any
    shape: tuple[int, ...] | None = None
    ends: tuple[float, float] | None = None

    @property
    def text(self) -> str:
        if self.shape is None:
            return f"{self.name} = {self.value}"
        if self.is_float_mask:
            return f"{self.name} = {name_of(self.value)}{list(self.shape)} of zeros and ones"
        return (
            f"{self.name} = {'negative ' * (self.ends == _NEGATIVE)}{name_of(self.value)}{list(self.shape)}"
        )

    @property
    def is_float_mask(self) -> bool:
        return self.shape is not None and self.ends is None and self.value.is_floating_point

    @property
    def is_guess(self) -> bool:
        return type(self.value) is not bool

    def argument(self, device: Any = "cpu") -> Any:
        if self.shape is None:
            return self.value
        if device == "meta":
            return torch.empty(self.shape, dtype=self.value, device=device)
        draws = uniform(self.shape, generator_for(0, self.name))
        # Even a tensor of one element then shows in the results.
        draws.view(-1)[0] = 0.875
        if self.ends:
            return (self.ends[0] + draws * (self.ends[1] - self.ends[0])).to(device, self.value)
        return (1 + (draws > 0.5) if self.value == torch.int64 else draws < 0.75).to(device, self.value)


class OtherCalls:
    def __init__(self, prober: Prober, scalars: Scalars, keep: Collection[str]) -> None:
        self._prober, self._scalars = prober, scalars
        self.nones = [name for name in prober.reference.callee.nones() if name not in keep]

    def __iter__(self) -> Iterator[tuple[str, list[OtherCall]]]:
        """For each argument, the calls of which the kernel is to take one. The reference takes them all."""
        yield from ((name, [OtherCall(name, value)]) for name, value in self._scalars.of_other_calls.items())
        yield from (
            (name, self._guesses(name)) for name in self.nones if self._scalars.matters(name, object())
        )

    def _takes(self, call: OtherCall) -> bool:
        other = self._scalars.with_value(call.name, call.argument(self._scalars.device))
        usual = self._prober.program.outputs.values()
        # By broadcasting, it may take a tensor that makes its results larger.
        return other is not None and (
            call.shape is None or {own.shape for own in usual} <= set(shapes_of(other[1]).values())
        )

    def _shapes(self, name: str) -> list[tuple[int, ...]]:
        """Those of the reference's own tensors, and of their rows and columns. The largest are first."""
        program = self._prober.program
        places = [*program.inputs.values(), *program.outputs.values()]
        whole = dict.fromkeys(own.shape for own in places + [p for s in program.steps for p in s.targets])
        parts = [part for own in whole for part in (own, own[-1:], own[:-1], own[1:], own[1:2], own[:1])]
        # A kernel that took a bias by rows would get these right.
        parts = parts if _BY_COLUMNS.search(name) else [(1,), *parts, *((*own[:-1], 1) for own in whole)]
        shapes = [own for own in dict.fromkeys(parts) if own and all(own)]
        return sorted(shapes[:_MOST_SHAPES_PROBED], key=math.prod, reverse=True)

    def _tensors(self, name: str, dtype: Any) -> list[OtherCall]:
        ends = _POSITIVE if dtype.is_floating_point else None
        taken = [
            own for shape in self._shapes(name) if self._takes(own := OtherCall(name, dtype, shape, ends))
        ]
        vectors = [own for own in taken if own.shape and len(own.shape) == 1]
        return list(dict.fromkeys([*taken[:1], *vectors[:2], *taken]))[:_MOST_SHAPES]

    def _guesses(self, name: str) -> list[OtherCall]:
        """The likeliest first."""
        numbers = [own for own in (OtherCall(name, 0.375), OtherCall(name, 3)) if self._takes(own)]
        if name in self._prober.reference.callee.numbers:
            # An integer, such as an index of padding, may need more of the module's constructor.
            return [own for own in numbers if type(own.value) is float and _OF_NUMBERS.search(name)]
        example = self._prober.reference.example.values()
        dtype = next((own.dtype for own in example if own.is_floating_point()), torch.float32)
        floats = self._tensors(name, dtype) or self._tensors(name, torch.float32)
        more = [replace(own, value=torch.float32) for own in floats]
        more += [replace(own, ends=_NEGATIVE) for own in floats[:1]]
        masks = [
            own
            for shaped in self._tensors(name, torch.bool)
            for own in (shaped, replace(shaped, value=dtype))
        ]
        # One offset alone divides nothing.
        integers = [own for own in self._tensors(name, torch.int64) if own.shape != (1,)]
        if _OF_INTEGERS.search(name):
            return integers + numbers[1:]
        if not floats:
            return masks + integers + numbers
        floats = list(dict.fromkeys(floats + list(filter(self._takes, more))))
        if "mask" in name:
            return [*masks, *floats, *integers[:1]]
        return numbers + floats if _OF_NUMBERS.search(name) else floats + numbers
