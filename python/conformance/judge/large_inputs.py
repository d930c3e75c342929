"""The inputs for a look at the task's own size."""

from __future__ import annotations

import contextlib
import functools
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map, tree_map_only

from conformance.cases import stresses
from conformance.judge.gross_errors import beyond_rounding
from conformance.judge.hollow import Hollow
from conformance.judge.parameters import replace_constants
from conformance.judge.sizing import Cost, cost_of, measured
from conformance.judge.tasks import SPREAD, Instance, Variation
from conformance.tracing.host_mode import tensors_in
from conformance.tracing.program import by_name, name_of_operator

# In the rows at each end, unless one row has more.
_WANTED_ELEMENTS = 1 << 16
# These show an ignored epsilon, an overflow, a maximum that starts at zero, and cancellation.
_STRESSES = ("tiny", "larger", "negative", "offset")
_KNOWS_PLACES = re.compile(
    "arange|range|linspace|logspace|eye|tri[lu]|diag|fill_diag|index|as_strided|unfold"
)
_TAKES_A_PART = re.compile("slice|select|(unsafe_)?split|unbind")


def _is_cut(whole: Any, ends: Any) -> bool:
    return isinstance(whole, torch.Tensor) and whole.shape != ends.shape


def _if_float(change: Callable[[Any], Any], tensor: Any) -> Any:
    return change(tensor) if tensor.is_floating_point() else tensor


def _spread(tensor: Any) -> Any:
    return (8 * (tensor.double() - tensor.double().mean())).to(tensor.dtype)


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
    """Notices an operator that may treat a row by its place, which a few rows could not show."""

    def __init__(self, length: int) -> None:
        super().__init__()
        self._length, self.may_matter = length, False

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = operator(*args, **(kwargs or {})), name_of_operator(operator)
        if _KNOWS_PLACES.match(name):
            self.may_matter |= any(self._length in own.shape for own in tensors_in([args, result]))
        elif _TAKES_A_PART.match(name):
            whole, axis = args[0], by_name(operator, args, kwargs or {}).get("dim") or 0
            is_all = all(own.shape == whole.shape for own in tensors_in(result)) and "scatter" not in name
            self.may_matter |= whole.shape[axis] == self._length and not is_all
        return result


def cuts_of(hollow: Instance) -> Iterator[Cut]:
    """Those that fit the shapes of an instance that has no elements."""
    results = measured(hollow)[1]
    if len(lengths := {own.shape[:1] for own in results}) != 1 or not (length := next(iter(lengths))):
        return
    with _Places(length[0]) as places:
        measured(hollow)
    if places.may_matter:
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


@dataclass
class LargeInputs:
    # At the task's own size. Its tensors may have no elements.
    instance: Instance
    # The same, or its first and last rows. None if all inputs are zeros, and no values are compared.
    compared: Instance | None
    # That of `compared`.
    cost: Cost | None = None
    # At each end, or 0 for all.
    rows: int = 0
    # Whether the task could have drawn them, so that the solution must take them.
    are_valid: bool = True

    @property
    def given(self) -> list[Any]:
        """For the solution."""
        whole = self.instance.inputs
        if self.compared is None:
            return list(tree_map_only(torch.Tensor, Hollow, whole))
        return list(
            tree_map(
                lambda like, own: Hollow(like, own) if _is_cut(like, own) else own,
                whole,
                self.compared.inputs,
            )
        )

    @property
    def variation(self) -> Variation | None:
        return self.compared.variation if self.compared else None

    def variations(self, valid: set[str]) -> Iterator[LargeInputs]:
        """Of inputs with no structure, by the stresses that are `valid`. The parameters change too."""
        assert self.compared is not None
        replaced = replace_constants(self.compared.reference)
        changes: dict[str, Callable[[Any], Any]] = {SPREAD: _spread} if {"negative", "large"} <= valid else {}
        for name in filter(valid.__contains__, _STRESSES):
            changes[stresses.MEANINGS[name]] = functools.partial(
                stresses.stressed, stress=name, generator=None
            )
        for meaning, change in changes.items():
            own = self.compared.mapped(functools.partial(_if_float, change))
            yield replace(self, compared=replace(own, variation=Variation(meaning, replaced)))

    @functools.cached_property
    def expected(self) -> list[Any]:
        """The results, or their first and last rows."""
        return measured(self.compared)[1] if self.compared else []

    def _differ_with(self, between: Callable[[Any], Any]) -> bool:
        assert self.compared is not None
        rows = self.rows

        def padded(like: Any, own: Any) -> Any:
            return torch.cat([own[:rows], between(own[:rows]), own[rows:]]) if _is_cut(like, own) else own

        inputs = tree_map(padded, self.instance.inputs, self.compared.inputs)
        pairs = zip(measured(replace(self.compared, inputs=inputs))[1], self.expected, strict=True)
        return any(
            len(own) != 3 * rows or beyond_rounding(torch.cat([own[:rows], own[-rows:]]), ends).any()
            for own, ends in pairs
        )

    def depends_on_other_rows(self) -> bool:
        """Zeros change a mean, and copies a sum."""
        try:
            return any(map(self._differ_with, (torch.zeros_like, torch.clone)))
        except Exception:
            return True
