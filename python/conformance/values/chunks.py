"""The further errors of a recurrence that is run in chunks, as matrix products.

Token by token, each step corrects the errors of those before. Within a chunk nothing does: a token gets the
error of each earlier one, weighted by the square of the cosine between their keys. So keys that are drawn at
random add next to nothing. Parallel keys add the errors of half a chunk, which all lean one way, since the
chunk's matrices then hold nearly the same number everywhere.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from conformance.tracing.program import PRODUCTS, Place, Program, Step
from conformance.values.noise import Noise
from conformance.values.replay import Arguments

# The tokens before any one in a chunk of 64, on average.
_EARLIER_TOKENS = 32
# Shorter vectors are nearly parallel by chance, and a gate is no key.
_SHORTEST_KEY = 8


class _Key(NamedTuple):
    offset: int
    direction: Any
    earlier_errors: Any


def _after(last: _Key | None, offset: int, key: Any) -> _Key:
    if last and last.offset == offset:
        return last
    flat = key.reshape(-1).nan_to_num(0, 0, 0)
    flat = flat / torch.linalg.vector_norm(flat).clamp(min=1e-300)
    cosine = flat.dot(last.direction) if last and last.direction.shape == flat.shape else 0.0
    return _Key(offset, flat, cosine**2 * _EARLIER_TOKENS)


class Chunks:
    """For one rough run. A chunk's products take operands in the `half` type, or else in TF32."""

    def __init__(self, program: Program, noise: Noise, half: Any, has_tf32: bool) -> None:
        self._program, self._noise, self._half = program, noise, half
        self._unit = torch.finfo(half).eps / 2 if half else 2.0**-11 if has_tf32 else 2.0**-24
        # A rounding is off by up to one unit, and by half of that on average.
        self._leaning = noise.moved(1, self._unit / 2) - 1
        # By the storage of the keys: the last token's.
        self._last: dict[int, _Key] = {}
        # By the storage of a product with keys: how many earlier errors it gets, and their leaning.
        self._earlier: dict[int, tuple[Any, float]] = {}

    def rounded(self, x: Any) -> Any:
        return (
            self._noise.rounded(x, self._half) if self._half else self._noise.working(x, self._unit * 2**24)
        )

    def _is_key(self, place: Any) -> bool:
        """One token's part of a larger tensor."""
        if not isinstance(place, Place) or not place.dtype.is_floating_point:
            return False
        is_part = 2 * place.numel() <= self._program.storages[place.storage].size
        return is_part and max(place.shape, default=0) >= _SHORTEST_KEY

    def note(self, step: Step, arguments: Arguments) -> None:
        """Before each step. A product may also be written as `mul` and then `sum`."""
        names = ("self", "other") if step.name == "mul" else PRODUCTS.get(step.name, ())
        for name in [own for own in names if self._is_key(step.arguments[own])][:1]:
            place = step.arguments[name]
            key = self._last[place.storage] = _after(
                self._last.get(place.storage), place.offset, arguments[name]
            )
            # A chunk has one matrix of keys against keys. Those are the first that a token uses.
            leaning = self._leaning if place.storage == next(iter(self._last)) else 0
            self._earlier[step.targets[0].storage] = (key.earlier_errors, leaning)

    def result(self, step: Step, x: Any) -> Any:
        """Of any step."""
        if step.name not in (*PRODUCTS, "sum"):
            return x
        source = step.operands[0] if step.name == "sum" else step.targets[0]
        if source.storage not in self._earlier:
            return x if step.name == "sum" else self.rounded(x)
        count, leaning = self._earlier.pop(source.storage)
        scattered = (self.rounded(x) - x).nan_to_num_(0, 0, 0)
        return x * (1 + count * leaning) + scattered * (1 + count) ** 0.5
