"""The inputs for a look at the task's own size."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils._pytree import tree_map, tree_map_only

from conformance.judge.gross_errors import far_off
from conformance.judge.hollow import Hollow
from conformance.judge.sizing import Cost, Sizer, measured
from conformance.judge.structure import has_structure
from conformance.judge.tasks import Instance, Sizes, Task, Variation

# Of the budget, since the reference runs on two rows, and again on three.
_SHARE_OF_ROWS = 4


def _is_cut(whole: Any, ends: Any) -> bool:
    return isinstance(whole, torch.Tensor) and whole.shape != ends.shape


def _has_two_rows(ends: Instance, whole: Instance) -> bool:
    """Of each result. Neither has elements."""
    pairs = zip(measured(ends)[1], measured(whole)[1], strict=True)
    return all(own.shape == (2, *like.shape[1:]) != like.shape for own, like in pairs)


@dataclass
class LargeInputs:
    # At the task's own size. Its tensors may have no elements.
    instance: Instance
    # For the solution.
    given: list[Any]
    # The same, or their first and last rows. None if no values can be compared.
    compared: Instance | None
    # That of `compared`.
    cost: Cost | None = None
    # Whether the task could have drawn them, so that the solution must take them.
    are_valid: bool = True

    @classmethod
    def whole(cls, instance: Instance, cost: Cost | None = None) -> LargeInputs:
        return cls(instance, instance.inputs, instance, cost)

    @classmethod
    def hollow(
        cls, task: Task, sizer: Sizer, small: Instance, budget: Cost, make: Callable[[Sizes], Instance]
    ) -> LargeInputs:
        """`small` is the task at a size that can be afforded."""
        whole = task.instance(task.sizes, "meta", 0)
        take_zeros = all(own.is_floating_point() and not has_structure(own) for own in small.tensors)
        of_rows = Cost(budget.elements // _SHARE_OF_ROWS, budget.multiplications // _SHARE_OF_ROWS)
        for sizes in sizer.with_two_rows(of_rows) if take_zeros else ():
            if _has_two_rows(task.instance(sizes, "meta", 0), whole):
                ends = make(sizes)
                given = tree_map(
                    lambda like, own: Hollow(like, own) if _is_cut(like, own) else own,
                    whole.inputs,
                    ends.inputs,
                )
                return cls(whole, given, ends, sizer.cost(sizes))
        return cls(whole, tree_map_only(torch.Tensor, Hollow, whole.inputs), None, None, take_zeros)

    @property
    def variation(self) -> Variation | None:
        return self.compared.variation if self.compared else None

    @functools.cached_property
    def expected(self) -> list[Any] | None:
        """The results, or their first and last rows. None if those depend on the rows between."""
        if (compared := self.compared) is None:
            return None
        results = [own.cpu() for own in measured(compared)[1]]
        if compared is self.instance:
            return results

        def padded(like: Any, own: Any) -> Any:
            return torch.stack([own[0], torch.zeros_like(own[0]), own[1]]) if _is_cut(like, own) else own

        try:
            inputs = tree_map(padded, self.instance.inputs, compared.inputs)
            pairs = zip(measured(replace(compared, inputs=inputs))[1], results, strict=True)
            return (
                results
                if all(len(own) == 3 and not far_off(own[::2], two).any() for own, two in pairs)
                else None
            )
        except Exception:
            return None
