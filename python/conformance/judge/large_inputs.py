"""The inputs for a look at the task's own size."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils._pytree import tree_map, tree_map_only

from conformance.cases import stresses
from conformance.judge.gross_errors import beyond_rounding
from conformance.judge.hollow import Hollow
from conformance.judge.parameters import replace_constants
from conformance.judge.sizing import Cost, measured
from conformance.judge.tasks import SPREAD, Instance, Variation

# These show an ignored epsilon, an overflow, a maximum that starts at zero, and cancellation.
_STRESSES = ("tiny", "larger", "negative", "offset")


def _is_cut(whole: Any, ends: Any) -> bool:
    return isinstance(whole, torch.Tensor) and whole.shape != ends.shape


def _if_float(change: Callable[[Any], Any], tensor: Any) -> Any:
    return change(tensor) if tensor.is_floating_point() else tensor


def _spread(tensor: Any) -> Any:
    wide = tensor.double()
    return (8 * (wide - wide.mean())).to(tensor.dtype)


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
