"""Rounding errors, made on purpose in float64 numbers."""

from __future__ import annotations

import math
import random
from typing import Any

import torch

# Every error is made so many times as large as a rounding's. What a sound kernel does rarely, such as to
# flip a close comparison, then happens often.
AMPLIFICATION = 4
_UNIT = 2.0**-24


class Noise:
    """The same seed gives the same errors."""

    def __init__(self, seed: int) -> None:
        self._dice = random.Random(seed)
        # Whether the present step works in float64, and not in float32.
        self.is_double = False
        # Nearly equal values mostly round alike. Now and then they straddle a boundary and round apart, which
        # a kernel meets in some rows and a run too seldom. So every other later run has them all do so.
        self._straddles = seed > 2 and seed % 2 == 1

    @property
    def unit(self) -> float:
        """The roundoff of the type that a kernel computes in. Twice float64's, since the truth has it too."""
        return 2.0**-52 if self.is_double else _UNIT

    def rounded(self, x: Any, dtype: Any, times: Any = 1, may_overflow: bool = False) -> Any:
        """With so many times the error of a rounding to that type, on a grid that is scaled at random.

        Equal values get equal errors, as they do in a kernel, where those then add up and do not cancel.
        """
        if not isinstance(x, torch.Tensor) or not (x.is_floating_point() or x.is_complex()):
            return x
        if x.is_complex():
            parts = torch.view_as_real(x.resolve_conj())
            return torch.view_as_complex(self.rounded(parts, dtype, times, may_overflow).contiguous())
        factor = self._dice.uniform(1, 2)
        coarse = torch.mul(x, factor, out=torch.empty_like(x, dtype=dtype))
        beyond = math.inf if may_overflow else 0
        errors = torch.add(x, coarse, alpha=-1 / factor).nan_to_num_(0, beyond, -beyond)
        if self._straddles and dtype.itemsize < 4:
            errors.copysign_(self._scattered(x.frexp().mantissa.mul_(1e6).add_(1)))
        if isinstance(times, torch.Tensor):
            return torch.addcmul(x, errors, times, value=-AMPLIFICATION, out=errors)
        return torch.add(x, errors, alpha=-AMPLIFICATION * times, out=errors)

    def _scattered(self, keys: Any) -> Any:
        """From -1 to 1. Not from a generator, so that every device gives the same."""
        return keys.mul_(self._dice.uniform(1, 1000)).sin_()

    def working(self, x: Any, units: Any = 1, may_overflow: bool = False) -> Any:
        """With so many units of roundoff: a number, or a tensor that holds one."""
        if self.is_double:
            return self.shifted(x, x.abs() * (units * self.unit)) if isinstance(x, torch.Tensor) else x
        return self.rounded(x, torch.float32, units, may_overflow)

    def shifted(self, x: Any, most: Any, by_place: bool = False) -> Any:
        """With errors of up to `most`, amplified. Equal values get equal ones, unless `by_place`."""
        if not (x.is_floating_point() or x.is_complex()):
            return x
        if by_place:
            keys = (
                torch.arange(1, x.numel() + 1, dtype=torch.float64, device=x.device)
                .remainder_(65521)
                .square_()
            )
        else:
            keys = (x.abs() if x.is_complex() else x).frexp().mantissa.mul_(1e6).add_(1)
        errors = self._scattered(keys.view(x.shape)).mul_(most).nan_to_num_(0, 0, 0).mul_(AMPLIFICATION)
        return x + errors * (1 + 1j) if x.is_complex() else errors.add_(x)

    def on_grid(self, x: Any, total: Any) -> Any:
        """As terms that are added to `total`, which rounds each to its own last place."""
        step = total * (self.unit * self._dice.uniform(1, 2))
        errors = (x / step).round_().mul_(step).sub_(x).nan_to_num_(0, 0, 0)
        return torch.add(x, errors, alpha=AMPLIFICATION, out=errors)

    def moved(self, x: float, most: float) -> float:
        """A Python number with a relative error of up to `most`, amplified. Roundings seldom come near it."""
        return x * (1 + AMPLIFICATION * self._dice.uniform(-0.75, 0.75) * most)
