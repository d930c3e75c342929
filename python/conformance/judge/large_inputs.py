"""The inputs for a look at the task's own size."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map, tree_map_only

from conformance.cases import stresses
from conformance.judge import messages
from conformance.judge.gross_errors import beyond_rounding
from conformance.judge.hollow import Hollow
from conformance.judge.parameters import replace_constants
from conformance.judge.sizing import Cost, Measured, measured
from conformance.judge.tasks import SPREAD, Instance, Variation
from conformance.judge.verdict import Fault
from conformance.worker.sources import Place

# These show an ignored epsilon, an overflow, a maximum that starts at zero, and cancellation.
_STRESSES = ("tiny", "larger", "negative", "offset")
# Of a float tensor, each under its meaning.
Changes = dict[str, Callable[[Any], Any]]


def _is_cut(whole: Any, ends: Any) -> bool:
    return isinstance(whole, torch.Tensor) and whole.shape != ends.shape


def _if_float(change: Callable[[Any], Any], tensor: Any) -> Any:
    return change(tensor) if tensor.is_floating_point() else tensor


def _spread(tensor: Any) -> Any:
    wide = tensor.double()
    return (8 * (wide - wide.mean())).to(tensor.dtype)


def other_values(valid: set[str]) -> Changes:
    """By the stresses that are `valid`."""
    changes: Changes = {SPREAD: _spread} if {"negative", "large"} <= valid else {}
    for name in filter(valid.__contains__, _STRESSES):
        changes[stresses.MEANINGS[name]] = functools.partial(stresses.stressed, stress=name, generator=None)
    return changes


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

    def fault(self, check: str, text: str, folder: Path, places: tuple[Place, ...] = ()) -> Fault:
        """Of a call on these."""
        lines = [f"inputs: {self.instance.shapes}"]
        lines += [f"brought on by {', and '.join(self.variation.changes)}"] if self.variation else []
        return Fault(3 if self.variation else 2, (check,), messages.told(check, text, folder, places, lines))

    def with_mostly_zeros(self, valid: set[str], terms: int) -> Changes:
        """In its largest inputs. The reference's longest sum has so many `terms`, or 0 if it is short."""
        assert self.compared is not None
        largest = max((own.numel() for own in self.compared.tensors if own.is_floating_point()), default=0)

        def thinned(tensor: Any) -> Any:
            return stresses.thinned(tensor, terms, 0) if tensor.numel() == largest else tensor

        return {stresses.MEANINGS[stresses.SPARSE]: thinned} if terms and "zero_row" in valid else {}

    def variations(self, changes: Changes) -> Iterator[LargeInputs]:
        """Of inputs with no structure. The parameters change too."""
        assert self.compared is not None
        replaced = replace_constants(self.compared.reference)
        for meaning, change in changes.items():
            own = self.compared.mapped(functools.partial(_if_float, change))
            yield replace(self, compared=replace(own, variation=Variation(meaning, replaced)))

    @functools.cached_property
    def of_the_reference(self) -> Measured:
        assert self.compared is not None
        return measured(self.compared)

    @property
    def expected(self) -> list[Any]:
        """The results, or their first and last rows."""
        return self.of_the_reference[1]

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
