"""The inputs for a look at the task's own size."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils._pytree import tree_map, tree_map_only

from conformance.judge.gross_errors import far_off
from conformance.judge.hollow import Hollow
from conformance.judge.sizing import Cost, Sizer, measured
from conformance.judge.structure import has_structure
from conformance.judge.tasks import Instance, Task


def _is_cut(whole: Any, ends: Any) -> bool:
    return isinstance(whole, torch.Tensor) and whole.shape != ends.shape


def _stands_for(ends: Instance, whole: Instance) -> bool:
    """Whether rows of zeros between its two leave its results as they are."""

    def padded(like: Any, own: Any) -> Any:
        return torch.stack([own[0], torch.zeros_like(own[0]), own[1]]) if _is_cut(like, own) else own

    try:
        results = measured(ends)[1]
        longer = measured(replace(ends, inputs=tree_map(padded, whole.inputs, ends.inputs)))[1]
        return all(
            own.shape == (2, *like.shape[1:]) and len(other) == 3 and not far_off(other[::2], own).any()
            for own, other, like in zip(results, longer, measured(whole)[1], strict=True)
        )
    except Exception:
        return False


@dataclass
class LargeInputs:
    # At the task's own size. Its tensors may have no elements.
    instance: Instance
    # For the solution.
    given: list[Any]
    # Its results are those that the solution must give, or their first and last rows. None if there is none.
    compared: Instance | None
    # Whether the task could have drawn them, so that the solution must take them.
    are_valid: bool = True

    @classmethod
    def whole(cls, instance: Instance) -> LargeInputs:
        return cls(instance, instance.inputs, instance)

    @classmethod
    def hollow(cls, task: Task, sizer: Sizer, small: Instance, budget: Cost, seed: int) -> LargeInputs:
        """`small` is the task at a size that can be afforded."""
        whole = task.instance(task.sizes, "meta", seed)
        take_zeros = all(own.is_floating_point() and not has_structure(own) for own in small.tensors)
        for sizes in sizer.with_two_rows(budget) if take_zeros else ():
            if _stands_for(ends := task.instance(sizes, "cpu", seed), whole):
                given = tree_map(
                    lambda like, own: Hollow(like, own) if _is_cut(like, own) else own,
                    whole.inputs,
                    ends.inputs,
                )
                return cls(whole, given, ends)
        return cls(whole, tree_map_only(torch.Tensor, Hollow, whole.inputs), None, take_zeros)
