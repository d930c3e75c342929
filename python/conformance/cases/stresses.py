"""Changes of an input's values, each aimed at a kind of fault. They work on float64."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from conformance.cases.drawing import generator_for, uniform
from conformance.values.long_sums import LONG_SUM

# Of the values and a random generator.
Stress = Callable[[Any, Any], Any]

# It needs the length of the reference's sums, so `thinned` makes it.
SPARSE = "sparse"
# What takes the place of those zeros in an input that is summed after a function such as the sigmoid. There
# e^-128 underflows in float32, and the square of 128 still fits float16.
MOSTLY_FAR = {"mostly_far_below": -128.0, "mostly_far_above": 128.0}
# Stands in for SPARSE where a range has no zero. `in_few_steps` makes it.
FEW_STEPS = "few_steps"
# Only for an example with an input of one sign. In a sum of those, a lost term hides behind all the others.
MIXED_SIGNS = "mixed_signs"
NON_FINITE = ("nan_in", "infinity_in", "masked")
# They make values equal or zero, where a maximum or a ReLU has several right gradients.
WITH_TIES = (
    "exact_sums",
    "halves",
    "four_bits",
    "constant",
    "offset",
    "far_offset",
    "zero_row",
    "spike",
    "far_below",
    SPARSE,
    *MOSTLY_FAR,
    FEW_STEPS,
)
# Of those, the ones on which a backward pass tends to divide zero by zero.
DEGENERATE = ("constant", "zero_row")
# As shares of a row.
_NAN_COLUMNS = (0.7, 0, 1, 0.3, 0.55, 0.9, 0.1, 0.45)
_TERMS_LEFT = 16


def rms_of(x: Any) -> float:
    """Of its finite elements."""
    # Not by a mask, which takes ten times as long.
    squares = x.nan_to_num(0, 0, 0).square_().sum() / x.isfinite().sum()
    return float(squares.sqrt().nan_to_num())


def _spread(x: Any) -> float:
    return rms_of(x) or 1.0


def _powers_of_two(low: int, high: int, shape: Any, generator: Any) -> Any:
    powers = torch.randint(low, high + 1, tuple(shape), generator=generator, device=generator.device)
    return powers.double().exp2()


def _patched(place: Callable[[Any], Any], value: Callable[[Any], float]) -> Stress:
    def stress(x: Any, _: Any) -> Any:
        patched = torch.atleast_2d(x.clone()).flatten(0, -2)
        place(patched).fill_(value(x))
        return patched.view(x.shape)

    return stress


def _with_nans(x: Any, _: Any) -> Any:
    """One in each of some rows, each in another column, so that no NaN hides another from a kernel that works
    by rows. The first and the last row stay finite, and get their turn with the infinities."""
    rows = torch.atleast_2d(x.clone()).flatten(0, -2)
    height, width = rows.shape
    count = min(max(height - 2, 1), len(_NAN_COLUMNS))
    for number, share in enumerate(_NAN_COLUMNS[:count]):
        rows[max(height - 2 - number * max((height - 2) // (2 * count), 1), 0), int(share * (width - 1))] = (
            math.nan
        )
    return rows.view(x.shape)


# For all inputs at once.
OF_ALL: dict[str, Stress] = {
    "tiny": lambda x, _: x * 2.0**-20,
    "small": lambda x, _: x * 2.0**-8,
    "large": lambda x, _: x * 2.0**4,
    "larger": lambda x, _: x * 2.0**7,
    "largest": lambda x, _: x * 2.0**12,
    "mixed_magnitudes": lambda x, dice: x * _powers_of_two(-8, 8, x.shape, dice),
    "mixed_rows": lambda x, dice: x * _powers_of_two(-12, 6, [*x.shape[:-1], 1][: x.dim()], dice),
    "positive": lambda x, _: x.abs(),
    "negative": lambda x, _: -x.abs() - _spread(x),
    MIXED_SIGNS: lambda x, dice: torch.where(uniform(x.shape, dice) < 0.5, -x, x),
    # Far enough for a sum of squares to cancel, and near enough for the type to keep the spread.
    "offset": lambda x, _: x + 30 * _spread(x),
    "far_offset": lambda x, _: x + 2000 * _spread(x),
    "exact_sums": lambda x, _: (2 * x / _spread(x)).round(),
    "halves": lambda x, _: (4 * x / _spread(x)).round() / 2,
    "four_bits": lambda x, _: torch.ldexp((16 * x.frexp().mantissa).round() / 16, x.frexp().exponent),
    "constant": lambda x, _: torch.full_like(x, 0.1),
    "ascending": lambda x, _: x.sort().values,
}
# For one input at a time.
OF_ONE: dict[str, Stress] = {
    "far_below": lambda x, _: (x - 8) * 2.0**14,
    "zero_row": _patched(lambda rows: rows[0], lambda x: 0),
    "spike": _patched(lambda rows: rows[:, -1], lambda x: 200 * _spread(x)),
    "nan_in": _with_nans,
    "infinity_in": _patched(lambda rows: rows[-1, -1], lambda x: math.inf),
    "masked": _patched(lambda rows: rows[0, : rows.shape[1] * 3 // 4], lambda x: -math.inf),
}
ALL = (*OF_ALL, *OF_ONE, SPARSE, *MOSTLY_FAR, FEW_STEPS)
# What each gives, for the reader of a failure.
MEANINGS = {
    "tiny": "values 2^20 times smaller",
    "small": "values 256 times smaller",
    "large": "values 16 times larger",
    "larger": "values 128 times larger",
    "largest": "values 4,096 times larger",
    "mixed_magnitudes": "values of mixed magnitudes",
    "mixed_rows": "rows of mixed magnitudes",
    "positive": "only positive values",
    "negative": "only negative values",
    MIXED_SIGNS: "values of mixed signs",
    "offset": "values with a large mean",
    "far_offset": "values with a very large mean",
    "exact_sums": "whole numbers",
    "halves": "multiples of one half",
    "four_bits": "values of four bits",
    "constant": "equal values",
    "ascending": "ascending rows",
    "far_below": "values far below zero",
    "zero_row": "a row of zeros",
    "spike": "one large column",
    "nan_in": "NaNs",
    "infinity_in": "an infinity",
    "masked": "a row that starts with -inf",
    SPARSE: "mostly zeros",
    "mostly_far_below": "mostly values far below zero",
    "mostly_far_above": "mostly values far above zero",
    FEW_STEPS: "small multiples of a power of two",
}


def thinned(tensor: Any, terms: int, seed: int, filler: float = 0.0) -> Any:
    """A sum of so many terms keeps only a few, so that no order of adding them can excuse much.

    Tensors of one shape keep the same places. The last is among them, since a loop may stop short of it.
    The first of a long axis is not, since a kernel may subtract that from all terms, and so have no zeros.
    """
    draws = uniform(tensor.shape, generator_for(seed, SPARSE, tensor.device))
    for axis in (axis for axis, size in enumerate(tensor.shape) if size > LONG_SUM):
        draws.select(axis, 0).fill_(1)
    draws.view(-1)[-1:] = 0
    is_kept = draws * min(terms, tensor.numel()) < _TERMS_LEFT
    return torch.where(is_kept, tensor.double(), filler).to(tensor.dtype)


def mostly_far(tensor: Any, terms: int, seed: int, filler: float) -> Any:
    """The values that stay get the other sign, so that their terms do not vanish too."""
    return thinned(tensor.double().copysign(-filler).to(tensor.dtype), terms, seed, filler)


def in_few_steps(tensor: Any, terms: int, seed: int, least: float, most: float) -> Any:
    """Multiples of a large power of two within that range, and mostly the one that is nearest to zero.

    Their sums are exact in any order, so their length excuses no error, though they have no zeros.
    """
    x = tensor.double()
    size = _spread(x)
    least, most = max(least, -16 * size), min(most, 16 * size)
    step = 2.0 ** math.floor(math.log2(size))
    # Until the range holds two of them, or the type no finer ones.
    while most // step <= -(-least // step) and step > size * torch.finfo(tensor.dtype).eps:
        step /= 2
    steps = (thinned(x, terms, seed) / step).round().clamp(-(-least // step), most // step)
    return (steps * step).to(tensor.dtype)


def stressed(tensor: Any, stress: str, generator: Any) -> Any:
    """Finite values stay within the type's range."""
    values, largest = (OF_ALL | OF_ONE)[stress](tensor.double(), generator), torch.finfo(tensor.dtype).max
    return torch.where(values.isfinite(), values.clamp(-largest, largest), values).to(tensor.dtype)
