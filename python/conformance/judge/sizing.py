"""Finds the sizes at which a task can be afforded."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from conformance.judge.tasks import Instance, Sizes, Task
from conformance.judge.work import OF_PRODUCTS, Meter, Work


@dataclass(frozen=True)
class Cost:
    # Of all inputs together, or of the largest other tensor.
    elements: int
    multiplications: int

    def excess(self, budget: Cost) -> float:
        return max(self.elements / budget.elements, self.multiplications / budget.multiplications)


def work_in(instance: Instance) -> Work:
    with torch.no_grad(), Meter() as meter:
        instance.reference(*instance.inputs)
    return meter.work


def _halved(size: int) -> int:
    """It keeps its remainder, so that a tile that fits the task's size fits this one, and no other does."""
    for tile in (128, 32):
        if size >= 2 * tile:
            return size // (2 * tile) * tile + size % tile
    return size // 2 | size % 2


class Sizer:
    """It runs the task on tensors that have no elements."""

    def __init__(self, task: Task) -> None:
        self._task, self._costs = task, dict[tuple[int, ...], Cost | None]()
        hollow = self._hollow(task.sizes)
        self.shapes = hollow.shapes if hollow else ""
        shapes = [own.shape for own in hollow.tensors if own.dim() > 1] if hollow else []
        others = {size for own in shapes for size in own[1:]}
        self._batches = {own[0] for own in shapes} - others
        # None if the reference needs its inputs' values.
        self.work = self._work(hollow) if hollow else None

    def _hollow(self, sizes: Sizes) -> Instance | None:
        try:
            return self._task.instance(sizes, "meta", 0)
        except Exception:
            return None

    @staticmethod
    def _work(hollow: Instance) -> Work | None:
        try:
            return work_in(hollow)
        except Exception:
            return None

    def cost(self, sizes: Sizes) -> Cost | None:
        """None if the task does not take these sizes, or cannot be made without values."""
        key = tuple(sizes.values())
        if key not in self._costs:
            hollow = self._hollow(sizes)
            work = self._work(hollow) if hollow else None
            self._costs[key] = None
            if hollow and (work is not None or self.work is None):
                products, inputs = (work or Work())[OF_PRODUCTS], sum(own.numel() for own in hollow.tensors)
                others = [own for kind, own in (work or {}).items() if kind != OF_PRODUCTS]
                self._costs[key] = Cost(max([inputs, self._results(hollow, work), *others]), products)
        return self._costs[key]

    @staticmethod
    def _results(hollow: Instance, work: Work | None) -> int:
        if work is None:
            return 0
        with torch.no_grad():
            results = torch.utils._pytree.tree_leaves(hollow.reference(*hollow.inputs))
        return sum(own.numel() for own in results if isinstance(own, torch.Tensor))

    def within(self, budget: Cost) -> Sizes:
        """As near to the budget as it can get. What a solution is built with changes last."""
        sizes, own = dict(self._task.sizes), self._task.sizes
        free = [name for name in sizes if name not in self._task.built_in]
        batches = [name for name in free if own[name] in self._batches]
        for names, least in ((free, 32), (batches, 2), (free, 8), (list(sizes), 8), (list(sizes), 2)):
            while (cost := self.cost(sizes)) and cost.excess(budget) > 1:
                # A long row shows more faults than many rows do.
                order = sorted(names, key=lambda name: -sizes[name] * (4 if name in batches else 1))
                cuts = (
                    sizes | {name: _halved(sizes[name])} for name in order if _halved(sizes[name]) >= least
                )
                cheaper = (
                    cut
                    for cut in cuts
                    if (new := self.cost(cut)) and new.excess(budget) < cost.excess(budget)
                )
                if (better := next(cheaper, None)) is None:
                    break
                sizes = better
        return sizes
