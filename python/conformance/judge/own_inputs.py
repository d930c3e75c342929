"""Levels 1 and 2, at whichever sizes can be afforded.

A solution may be fixed to its task's sizes. So a fault at any others counts only with further evidence.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from conformance.check.on_the_interpreter import CHECKS
from conformance.errors import CheckError
from conformance.judge.gross_errors import far_off
from conformance.judge.hearing import Hearing, NotCompiledError
from conformance.judge.large_inputs import LargeInputs
from conformance.judge.own_size import OwnSize
from conformance.judge.reserve import Bench
from conformance.judge.sizing import Cost, Sizer
from conformance.judge.stage import Stage, TooSlowError
from conformance.judge.tasks import Sizes, Task
from conformance.judge.verdict import Fault
from conformance.judge.work import Work

# By backend: what every case may cost, what one with a long axis may, and what the example alone may.
_SMALL = {"ptx": Cost(1 << 16, 1 << 21), "cuda": Cost(1 << 20, 1 << 30)}
_LONG = {"ptx": Cost(1 << 20, 1 << 23), "cuda": Cost(1 << 22, 1 << 34)}
_LARGE = {"ptx": Cost(1 << 21, 1 << 26), "cuda": Cost(1 << 26, 1 << 40)}
# For a look at the task's own size: its multiplications, and the bytes of all copies of an element.
_MOST_MULTIPLICATIONS, _BYTES_OF_COPIES = {"ptx": 1 << 38, "cuda": 1 << 50}, 48
# A size that cannot be cut may exceed the large budget so many times.
_MOST_EXCESS, _MOST_LONG_AXES = 32, 3
_OWN_SIZE = "the task's own size"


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
        # Those at which further cases can be run.
        self.sizes: Sizes = task.sizes
        self._has_seen_own_size = False

    @property
    def expense(self) -> float:
        return (self.sizer.cost(self.task.sizes) or Cost(0, 0)).excess(_SMALL[self._backend])

    def _undecided(self, fault: Fault) -> CheckError:
        needs = "a GPU" if self._backend == "ptx" else "more memory"
        return CheckError(
            f"{_OWN_SIZE} needs {needs}, and it fails at one for which it may not be meant: {fault.text}"
        )

    def _large_inputs(self, stage: Stage, bench: Bench) -> Iterator[LargeInputs]:
        """Those that can be afforded, the better first."""
        settings, cost = self._hearing.settings, self.sizer.cost(self.task.sizes)
        budget = Cost(settings.most_bytes // _BYTES_OF_COPIES, _MOST_MULTIPLICATIONS[bench.backend])
        if cost is None or self.sizer.work is None:
            return
        with self._hearing.of_the_task():
            if cost.excess(budget) <= 1:
                yield LargeInputs.whole(self.task.instance(self.task.sizes, bench.device, settings.seed))
            if bench.backend == "ptx" and self.sizer.weights <= budget.elements:
                yield LargeInputs.hollow(self.task, self.sizer, stage.instance, budget, settings.seed)

    def _fault_in_a_look(self, stage: Stage, bench: Bench, is_suspected: bool) -> Fault | None:
        hearing, settings, cause = self._hearing, self._hearing.settings, "it is too large"
        for inputs in self._large_inputs(stage, bench):
            look = OwnSize(
                stage, inputs, self.sizer.work or Work(), hearing.folder, max(1, int(settings.seconds / 20))
            )
            try:
                fault = look.fault(bench.backend == "cuda", is_suspected, 1 in settings.levels)
                break
            except TooSlowError:
                # The time may be PyTorch's, which computes nothing on hollow inputs.
                cause = "it is too slow"
        else:
            hearing.leave_out(_OWN_SIZE, cause)
            return None
        self._has_seen_own_size = look.has_compared_last_element
        ran = "all blocks ran" if bench.backend == "cuda" else "its first and last blocks ran"
        how = "only gross errors were looked for" if look.has_compared_values else "no values were compared"
        hearing.leave_out(f"a whole check at {_OWN_SIZE}", f"{ran}, and {how}")
        return fault

    def _fault_at(self, sizes: Sizes) -> tuple[Fault | None, bool]:
        """Also whether it is sure to hold at the task's own size."""
        with self._hearing.stage(self.task, sizes) as stage:
            fault = self._hearing.fault_in_example(stage)
            return fault, bool(fault and (sizes == self.task.sizes or _holds_at_any_size(fault, stage)))

    def _fault_on_long_axes(self) -> Fault | None:
        """A short row fits in one block, and goes round no loop."""
        cases = self.sizer.with_long_axes(self.sizes, _LONG[self._backend])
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

    def fault(self) -> Fault | None:
        """Raises CheckError if the solution takes no size that can be afforded."""
        hearing, own = self._hearing, self.task.sizes
        self.sizes, large = (self.sizer.within(budgets[self._backend]) for budgets in (_SMALL, _LARGE))
        if (cost := self.sizer.cost(self.sizes)) and cost.excess(_LARGE[self._backend]) > _MOST_EXCESS:
            raise CheckError("the task is too large for the backend, and its sizes cannot be cut")
        with hearing.stage(self.task, self.sizes) as stage:
            suspicion = hearing.fault_in_example(stage)
            if self.sizes == own or (suspicion and _holds_at_any_size(suspicion, stage)):
                return suspicion
            if large != own and (fault := self._fault_in_a_look(stage, hearing.bench, bool(suspicion))):
                return fault
        if suspicion:
            fault, is_sure = self._fault_at(large)
            if fault and not is_sure:
                raise self._undecided(fault)
            self.sizes = large
            return fault
        if large == own:
            try:
                return self._fault_at(own)[0]
            except TooSlowError:
                hearing.leave_out(_OWN_SIZE, "it is too slow")
        # On a GPU, the look has run every block.
        return None if self._backend == "cuda" and self._has_seen_own_size else self._fault_on_long_axes()

    def refuse_unseen_offsets(self) -> None:
        """Raises CheckError."""
        if self.sizer.largest > 1 << 31 and not self._has_seen_own_size:
            raise CheckError(
                f"it passes at smaller sizes, but at {_OWN_SIZE} a tensor has more than 2^31 elements, where "
                "32-bit offsets wrap, and that is too large to try"
            )

    def race(self) -> Fault | None:
        """After a pass on a GPU, where one that leaves the results alone does not show."""
        hearing, sizes = self._hearing, self.sizer.within(_SMALL["ptx"])
        if hearing.for_races is None:
            return None
        try:
            with hearing.stage(self.task, sizes, hearing.for_races) as stage:
                fault = hearing.fault_in_loading(stage) or stage.fault_in_example()
                if fault and fault.checks[0] in CHECKS and sizes != self.task.sizes:
                    fault = self._fault_in_a_look(stage, hearing.for_races, is_suspected=True)
        except (CheckError, NotCompiledError) as error:
            hearing.leave_out("races", error)
            return None
        return fault if fault and fault.checks[0] in (*CHECKS, "side_stream") else None
