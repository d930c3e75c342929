"""Finds the rows of a task's inputs that give the first and the last rows of its results."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from conformance.judge.sizing import Cost, cost_of, measured
from conformance.judge.tasks import Instance
from conformance.tracing.host_mode import tensors_in
from conformance.tracing.program import by_name, name_of_operator

# In the rows at each end, unless one row has more.
_WANTED_ELEMENTS = 1 << 16
_KNOWS_PLACES = re.compile(
    "arange|range|linspace|logspace|eye|tri[lu]|diag|fill_diag|index|as_strided|unfold"
)
_TAKES_A_PART = re.compile("slice|select|(unsafe_)?split|unbind")


@dataclass(frozen=True)
class Cut:
    """Takes the first and the last rows of some inputs, which give those of each result."""

    # At each end.
    rows: int
    # For each tensor.
    is_cut: tuple[bool, ...]
    # Of what it takes.
    cost: Cost | None = None

    def of(self, whole: Instance) -> Instance:
        choices = iter(self.is_cut)
        return whole.mapped(
            lambda own: torch.cat([own[: self.rows], own[-self.rows :]]) if next(choices) else own
        )


class _Places(TorchDispatchMode):  # type: ignore[misc]
    """Notices operators that may treat a row by its place, which a few rows could not show."""

    def __init__(self) -> None:
        super().__init__()
        # Of the axes along which they may.
        self.lengths: set[int] = set()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = operator(*args, **(kwargs or {})), name_of_operator(operator)
        if _KNOWS_PLACES.match(name):
            self.lengths.update(length for own in tensors_in([args, result]) for length in own.shape)
        elif _TAKES_A_PART.match(name):
            whole, axis = args[0], by_name(operator, args, kwargs or {}).get("dim") or 0
            if "scatter" in name or any(own.shape != whole.shape for own in tensors_in(result)):
                self.lengths.add(whole.shape[axis])
        return result


def cuts_of(hollow: Instance) -> Iterator[Cut]:
    """Those that fit the shapes of an instance that has no elements."""
    with _Places() as places:
        results = measured(hollow)[1]
    if len(lengths := {own.shape[:1] for own in results}) != 1 or not (length := next(iter(lengths))):
        return
    if length[0] in places.lengths:
        return
    alike = [own for own in hollow.tensors if own.shape[:1] == length]
    widest = max(math.prod(own.shape[1:]) for own in (*alike, *results))
    most = min(_WANTED_ELEMENTS // max(widest, 1), length[0] // 4)
    rows = math.gcd(length[0], 1 << max(most, 1).bit_length() - 1)
    # Of a product of square matrices, only the first has the result's rows.
    for chosen in (alike, *[alike[:1]] * (len(alike) > 1)) if alike and length[0] > 2 else ():
        cut = Cut(rows, tuple(any(own is other for other in chosen) for own in hollow.tensors))
        with contextlib.suppress(Exception):
            meter, ends = measured(part := cut.of(hollow))
            if [own.shape for own in ends] == [(2 * rows, *own.shape[1:]) for own in results]:
                yield replace(cut, cost=cost_of(part, meter.work, ends))
