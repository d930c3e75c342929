"""Refuses at once a check that would not fit in memory, or would take too long without a GPU."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from conformance.errors import CheckError
from conformance.tracing.graph import name_of
from conformance.tracing.host_mode import Tensors
from conformance.tracing.program import Work
from conformance.tracing.recorder import recording

_MOST_SECONDS = 600
# For one case on one core, with all its runs and evaluations: the seconds for each multiplication in a
# product, and for each element of an input or a result.
_SECONDS = {"cpu": (4e-10, 6e-8), "ptx": (6e-9, 3e-7)}
# So many float64 copies of the inputs and of the largest result are held at once.
_COPIES_OF_INPUTS, _COPIES_OF_LARGEST = 4, 14


class TooMuchWorkError(BaseException):
    """No reference is to catch it."""


@dataclass(frozen=True)
class Means:
    backend: str
    device: Any
    cases: int

    def seconds(self, work: Work, inputs: int) -> float:
        if self.backend == "cuda":
            return 0
        of_products, of_elements = _SECONDS[self.backend]
        per_case = work.multiplications * of_products + (inputs + work.elements) * of_elements
        # Memory is slower than the cores.
        return self.cases * per_case / float(len(os.sched_getaffinity(0)) ** 0.75)

    def memory(self) -> int:
        if self.backend == "cuda":
            return int(torch.cuda.get_device_properties(self.device).total_memory)
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    def objection(self, work: Work, inputs: int) -> str:
        needed = 8 * (_COPIES_OF_INPUTS * inputs + _COPIES_OF_LARGEST * work.largest)
        if needed > 1 << 28 and needed > self.memory():
            where = "the GPU" if self.backend == "cuda" else "this machine"
            return f"would need about {needed / 2**30:.0f} GiB, and {where} has {self.memory() / 2**30:.0f}"
        if (seconds := self.seconds(work, inputs)) > _MOST_SECONDS:
            limit = _MOST_SECONDS // 60
            return f"would take about {seconds / 60:.0f} minutes without a GPU, and the limit is {limit}"
        return ""

    @staticmethod
    def is_large(work: Work, given: Tensors) -> bool:
        """Whether a case needs all the cores, and all the memory, for itself."""
        return max(work.largest, _count(given)) >= 1 << 22

    def watch(self, given: Tensors) -> Callable[[Work], None]:
        """For a recorder: raises TooMuchWorkError as soon as the work is."""
        inputs = _count(given)

        def on_work(work: Work) -> None:
            if self.objection(work, inputs):
                raise TooMuchWorkError

        on_work(Work())
        return on_work

    def refusal(self, function: Callable[[Tensors], object], given: Tensors) -> CheckError:
        """With the estimate, and a size that would do."""
        shapes = {name: tuple(own.shape) for name, own in given.items()}
        objection = self._objection_at(function, given, shapes, is_sure=True)
        advice = "Give a smaller example"
        for _ in range(64):
            # Axes that are equally long may have to stay so. One that a weight fixes cannot be cut.
            for length in sorted(
                {size for shape in shapes.values() for size in shape if size > 1}, reverse=True
            ):
                cut = {
                    name: tuple(size // 2 if size == length else size for size in own)
                    for name, own in shapes.items()
                }
                with contextlib.suppress(Exception):
                    remaining, shapes = self._objection_at(function, given, cut), cut
                    break
            else:
                break
            if not remaining:
                sizes = ", ".join(
                    f"{name} = {name_of(given[name].dtype)}{list(own)}" for name, own in shapes.items()
                )
                advice = f"This size would do: {sizes}"
                break
        return CheckError(f"the check {objection or 'would not fit in memory'}. {advice}")

    def _objection_at(
        self,
        function: Callable[[Tensors], object],
        given: Tensors,
        shapes: dict[str, Any],
        is_sure: bool = False,
    ) -> str:
        """From a run on tensors that have no elements. With `is_sure`, from as much of that as can be run."""
        hollow = {
            name: torch.empty(shapes[name], dtype=own.dtype, device="meta") for name, own in given.items()
        }
        with recording(hollow) as recorder, contextlib.suppress(*[Exception] * is_sure):
            function(hollow)
        return self.objection(recorder.program.work, _count(hollow))


def _count(tensors: Tensors) -> int:
    return sum(own.numel() for own in tensors.values())
