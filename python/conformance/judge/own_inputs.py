"""Levels 1 to 3, at whichever sizes can be afforded.

A solution may be fixed to its task's sizes. So a fault at any others counts only with further evidence.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable

from conformance.check.on_the_interpreter import CHECKS
from conformance.errors import CheckError
from conformance.judge.gross_errors import far_off
from conformance.judge.hearing import Hearing
from conformance.judge.looks import OWN_SIZE, Looks
from conformance.judge.sizing import Cost, Sizer
from conformance.judge.stage import Stage, TooSlowError, UnjudgedError
from conformance.judge.tasks import Sizes, Task
from conformance.judge.verdict import Fault

# By backend: what every case may cost, what one with a long axis may, and what the example alone may.
_SMALL = {"ptx": Cost(1 << 16, 1 << 21), "cuda": Cost(1 << 20, 1 << 30)}
_LONG = {"ptx": Cost(1 << 20, 1 << 23), "cuda": Cost(1 << 22, 1 << 34)}
_LARGE = {"ptx": Cost(1 << 21, 1 << 26), "cuda": Cost(1 << 26, 1 << 40)}
# A size that cannot be cut may exceed the large budget so many times.
_MOST_EXCESS, _MOST_LONG_AXES = 32, 3


def _holds_at_any_size(fault: Fault, stage: Stage) -> bool:
    """One that is fixed to other sizes may fall back on PyTorch, but has no decoy, nor is nearly right."""
    if fault.level == 1:
        return fault.checks != ("no_kernel",)
    if not {*fault.checks} <= {"values", "accuracy"}:
        return fault.checks == ("inputs_unchanged",)
    pairs = zip(stage.seen.results.values(), (own.cpu() for own in stage.expected), strict=False)
    return bool(stage.seen.results) and not any(far_off(*own).any() for own in pairs)


class OwnInputs:
    def __init__(self, hearing: Hearing, task: Task) -> None:
        self._hearing, self.task, self.sizer = hearing, task, Sizer(task)
        self._backend = hearing.bench.backend
        # Those at which further cases can be run, and the stage that `fault` has made for them.
        self._sizes: Sizes = task.sizes
        self.stage: Stage
        self.looks = Looks(hearing, task, self.sizer)

    @property
    def expense(self) -> float:
        return (self.sizer.cost(self.task.sizes) or Cost(0, 0)).excess(_SMALL[self._backend])

    def _undecided(self, fault: Fault) -> CheckError:
        needs = "a GPU" if self._backend == "ptx" else "more memory"
        return CheckError(
            f"{OWN_SIZE} needs {needs}, and it fails at one for which it may not be meant: {fault.text}"
        )

    def _stage_at(self, sizes: Sizes, varies_sizes: bool = False) -> Stage:
        return self._hearing.stage(self._hearing.instance(self.task, sizes), varies_sizes)

    def _fault_at(self, sizes: Sizes, stage: Stage | None = None) -> tuple[Fault | None, bool]:
        """Also whether it is sure to hold at the task's own size."""
        with stage or self._stage_at(sizes) as stage:
            fault = self._hearing.fault_in_example(stage)
            return fault, bool(fault and (sizes == self.task.sizes or _holds_at_any_size(fault, stage)))

    def _fault_on_long_axes(self) -> Fault | None:
        """A short row fits in one block, and goes round no loop."""
        cases = self.sizer.with_long_axes(self._sizes, _LONG[self._backend])
        for sizes, control in itertools.islice(cases, _MOST_LONG_AXES):
            try:
                fault, is_sure = self._fault_at(sizes)
                if not fault:
                    continue
                if not is_sure and self._fault_at(control)[0]:
                    self._hearing.leave_out("a long axis", "it does not take short ones beside it")
                    continue
            except TooSlowError:
                self._hearing.leave_out("a long axis", "it is too slow")
                continue
            if is_sure or self.sizer.differs_only_in_batches(sizes):
                return fault
            raise self._undecided(fault)
        return None

    def _fault_at_own_size(self) -> Fault | None:
        stage = self._stage_at(self.task.sizes)
        with contextlib.suppress(UnjudgedError):
            fault = self._fault_at(self.task.sizes, stage)[0]
            if fault or not stage.is_vague:
                return fault
        return self.looks.gross_error(self.stage, stage.instance)

    def fault(self) -> Fault | None:
        """Raises CheckError if the solution takes no size that can be afforded."""
        hearing, own = self._hearing, self.task.sizes
        self._sizes, large = (self.sizer.within(budgets[self._backend]) for budgets in (_SMALL, _LARGE))
        if (cost := self.sizer.cost(self._sizes)) and cost.excess(_LARGE[self._backend]) > _MOST_EXCESS:
            raise CheckError("the task is too large for the backend, and its sizes cannot be cut")
        self.stage = self._stage_at(self._sizes, varies_sizes=True)
        suspicion, is_sure = self._fault_at(self._sizes, self.stage)
        if self._sizes == own or is_sure:
            return suspicion
        if large != own and (fault := self.looks.fault(self.stage, bool(suspicion))):
            return fault
        if suspicion:
            self._sizes, self.stage = large, self._stage_at(large, varies_sizes=True)
            fault, is_sure = self._fault_at(large, self.stage)
            if fault and not is_sure:
                raise self._undecided(fault)
            return fault
        if large == own:
            try:
                return self._fault_at_own_size()
            except TooSlowError:
                hearing.leave_out(OWN_SIZE, "it is too slow")
        # On a GPU, the look has run every block.
        return None if self._backend == "cuda" and self.looks.has_seen_the_end else self._fault_on_long_axes()

    def fault_on_other_values(self) -> Fault | None:
        """Level 3."""
        with self.stage as stage:
            if fault := stage.fault_at_these_shapes():
                return fault
        # Only the task's own code can give other values the same structure.
        varied = self._hearing.instance(self.task, self._sizes, stage.has_structure).varied(
            stage.has_structure
        )
        if varied.variation and varied.variation.changes:
            with self._hearing.stage(varied) as other:
                if fault := other.fault_in_example():
                    return fault
        return None if self._sizes == self.task.sizes else self.looks.fault_when_varied(stage)

    def fault_hidden_by_a_gpu(self, wait_for_build: Callable[[], object]) -> Fault | None:
        """On the interpreter. Such as a race that leaves the results alone."""
        hearing, sizes = self._hearing, self.sizer.within(_SMALL["ptx"])
        with self._stage_at(sizes) as stage:
            wait_for_build()
            fault = hearing.fault_in_loading(stage) or stage.fault_in_example()
        if fault and fault.checks[0] in CHECKS and sizes != self.task.sizes:
            fault = self.looks.fault(stage, is_suspected=True)
        return fault if fault and fault.checks[0] in (*CHECKS, "side_stream", "decoy") else None
