"""Finds the sizes at which a task can be afforded."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from conformance.judge.tasks import Instance, Sizes, Task
from conformance.judge.work import OF_PRODUCTS, Meter, Work
from conformance.tracing.host_mode import tensors_in

# The names of sizes that change together.
Group = tuple[str, ...]
# What one run of the reference has done, and its results.
Measured = tuple[Meter, list[torch.Tensor]]


@dataclass(frozen=True)
class Cost:
    # Of all inputs together, or of the largest other tensor.
    elements: int
    multiplications: int

    def excess(self, budget: Cost) -> float:
        return max(self.elements / budget.elements, self.multiplications / budget.multiplications)


def measured(instance: Instance) -> Measured:
    inputs = instance.copied().inputs
    meter = Meter()
    for tensor in instance.tensors:
        meter.samples.add(tensor)
    with torch.no_grad(), meter:
        return meter, tensors_in(instance.reference(*inputs))


def cost_of(hollow: Instance, work: Work | None, results: list[torch.Tensor]) -> Cost:
    counts = [sum(own.numel() for own in side) for side in (hollow.tensors, results)]
    counts += [own for kind, own in (work or {}).items() if kind != OF_PRODUCTS]
    return Cost(max(counts), (work or Work())[OF_PRODUCTS])


def _halved(size: int) -> int:
    """It keeps its remainder, so that a tile that fits the task's size fits this one, and no other does."""
    for tile in (128, 32):
        if size >= 2 * tile:
            return size // (2 * tile) * tile + size % tile
    return size // 2 | size % 2


class Sizer:
    """It runs the task on tensors that have no elements."""

    def __init__(self, task: Task) -> None:
        self.own, self._task, self._costs = task.sizes, task, dict[tuple[int, ...], Cost | None]()
        self._hollow = hollow = self._hollow_at(self.own)
        self.shapes = hollow.shapes if hollow else ""
        self.weights = sum(own.numel() for own in hollow.parameters) if hollow else 0
        # None if the reference needs its inputs' values.
        self.work, results = self._run(hollow)
        self.largest = max(
            (own.numel() for own in (*results, *(hollow.tensors if hollow else ()))), default=0
        )
        self._batches = set(filter(self._is_batch, self.own))
        # Equal numbers stay equal, since a solution may rely on a square matrix.
        groups = (tuple(name for name in self.own if self.own[name] == size) for size in self.own.values())
        self._groups: list[Group] = list(dict.fromkeys(groups))

    def _hollow_at(self, sizes: Sizes) -> Instance | None:
        try:
            return self._task.instance(sizes, "meta", 0)
        except Exception:
            return None

    @staticmethod
    def _run(hollow: Instance | None) -> tuple[Work | None, list[torch.Tensor]]:
        try:
            meter, results = measured(hollow) if hollow else (None, [])
        except Exception:
            return None, []
        return meter and meter.work, results

    def _is_batch(self, name: str) -> bool:
        """Whether it is the first of several axes, and no other."""
        other = self._hollow_at(self.own | {name: 2 * self.own[name]})
        if not (self._hollow and other):
            return False
        pairs = zip(self._hollow.tensors, other.tensors, strict=False)
        changed = [(own.shape, new.shape) for own, new in pairs if own.shape != new.shape]
        return any(len(own) > 1 for own, _ in changed) and all(own[1:] == new[1:] for own, new in changed)

    def differs_only_in_batches(self, sizes: Sizes) -> bool:
        return all(name in self._batches or size == self.own[name] for name, size in sizes.items())

    def cost(self, sizes: Sizes) -> Cost | None:
        """None if the task does not take these sizes, or cannot be made without values."""
        key = tuple(sizes.values())
        if key not in self._costs:
            hollow, self._costs[key] = self._hollow_at(sizes), None
            work, results = self._run(hollow)
            if hollow and (work is not None or self.work is None):
                self._costs[key] = cost_of(hollow, work, results)
        return self._costs[key]

    def _cut(self, sizes: Sizes, budget: Cost, groups: Sequence[Group], least: int) -> Sizes:
        def length(group: Group) -> int:
            # A long row shows more faults than many rows do.
            return sizes[group[0]] * (4 if self._batches.issuperset(group) else 1)

        while (cost := self.cost(sizes)) and cost.excess(budget) > 1:
            halves = {own: _halved(sizes[own[0]]) for own in sorted(groups, key=length, reverse=True)}
            cuts = (sizes | dict.fromkeys(own, size) for own, size in halves.items() if size >= least)
            cheaper = (
                own for own in cuts if (new := self.cost(own)) and new.excess(budget) < cost.excess(budget)
            )
            if (better := next(cheaper, None)) is None:
                break
            sizes = better
        return sizes

    def within(self, budget: Cost, start: Sizes | None = None, last: Group = ()) -> Sizes:
        """As near to the budget as it can get. What a solution is built with changes late."""
        groups = [rest for own in self._groups if (rest := tuple(name for name in own if name not in last))]
        free = [own for own in groups if self.own[own[0]] not in self._task.built_in]
        batches = [own for own in free if self._batches.issuperset(own)]
        sizes = start or self.own
        for chosen, least in (
            (free, 32),
            (batches, 2),
            (free, 8),
            (groups, 8),
            ([last] if last else groups, 2),
        ):
            sizes = self._cut(sizes, budget, chosen, least)
        return sizes

    def giving(self, wanted: Instance, rows: int) -> Sizes | None:
        """The task's own but for a batch of `rows`, if those give the shapes that are wanted."""
        for batch in (*([name] for name in self.own), self._batches):
            hollow = self._hollow_at(sizes := self.own | dict.fromkeys(batch, rows))
            if hollow and hollow.shapes == wanted.shapes:
                return sizes
        return None

    def with_long_axes(self, small: Sizes, budget: Cost) -> Iterator[tuple[Sizes, Sizes]]:
        """Each axis that has been cut, as long as it can be, and the same sizes without that length."""
        has_products = self.work is None or self.work[OF_PRODUCTS]
        for group in sorted(self._groups, key=lambda own: -self.own[own[0]]):
            if self._batches.issuperset(group):
                continue
            axis = tuple(name for name in group if has_products or name not in self._batches)
            sizes = self.within(budget, small | {name: self.own[name] for name in axis}, axis)
            if sizes[axis[0]] > small[axis[0]] and self.cost(sizes):
                yield sizes, sizes | {name: small[name] for name in axis}
