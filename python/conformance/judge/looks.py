"""Chooses the inputs for calls at the task's own size, where a whole check cannot be afforded."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import torch

from conformance.errors import CheckError
from conformance.judge.hearing import Hearing
from conformance.judge.large_inputs import LargeInputs
from conformance.judge.own_size import OwnSize, PartlyRunError
from conformance.judge.sizing import Cost, Sizer
from conformance.judge.stage import Stage, TooSlowError
from conformance.judge.tasks import Instance, Sizes, Task
from conformance.judge.verdict import Fault
from conformance.judge.work import Work

OWN_SIZE = "the task's own size"
_MOST_MULTIPLICATIONS = {"ptx": 1 << 38, "cuda": 1 << 50}
# Of all copies of an element: on the host if all rows differ, and on a GPU if two are repeated.
_BYTES_OF_COPIES, _BYTES_ON_A_GPU = 48, 16
# What may be judged as `check` does. Anything larger is only compared for gross errors.
_JUDGED = {"ptx": Cost(1 << 23, 1 << 33), "cuda": Cost(1 << 28, 1 << 42)}
_VALUES = f"the precision at {OWN_SIZE}"
_OTHER_VALUES = f"other values at {OWN_SIZE}"


class Looks:
    """Its methods take `small`, the task at a size at which the solution has run."""

    def __init__(self, hearing: Hearing, task: Task, sizer: Sizer) -> None:
        self._hearing, self._task, self._sizer = hearing, task, sizer
        self._backend = hearing.bench.backend
        # Whether any values were compared, and whether the last element of each result was.
        self._has_seen_values = self.has_seen_the_end = False

    def _can_be_judged(self, cost: Cost | None) -> bool:
        return cost is not None and cost.excess(_JUDGED[self._backend]) <= 1

    def _large_inputs(self, small: Stage, spreads: bool | None = None) -> Iterator[LargeInputs]:
        """Those that can be afforded, the better first. Unless `spreads` is None, they are varied."""
        hearing, task, sizer, is_on_gpu = self._hearing, self._task, self._sizer, self._backend == "cuda"
        budget = Cost(hearing.settings.most_bytes // _BYTES_OF_COPIES, _MOST_MULTIPLICATIONS[self._backend])
        if (cost := sizer.cost(task.sizes)) is None or sizer.work is None:
            return

        def make(sizes: Sizes) -> Instance:
            own = hearing.instance(task, sizes, bool(spreads))
            return own if spreads is None else own.varied(spreads)

        has_room = not is_on_gpu or _BYTES_ON_A_GPU * cost.elements <= torch.cuda.mem_get_info()[1]
        with hearing.of_the_task():
            rows = None
            if has_room and sizer.weights <= budget.elements:
                rows = LargeInputs.hollow(task, sizer, small.instance, budget, make)
            # On a GPU all of them are compared, and nothing large need go from one process to another.
            are_rows_better = rows and (is_on_gpu or spreads is not None) and rows.expected is not None
            if rows and are_rows_better:
                yield rows
            if cost.excess(budget) <= 1 and (spreads is None or self._can_be_judged(cost)):
                yield LargeInputs.whole(make(task.sizes), cost)
            if rows and not are_rows_better:
                yield rows

    def _look(self, small: Stage, inputs: LargeInputs, is_suspected: bool) -> tuple[OwnSize, Fault | None]:
        hearing, settings = self._hearing, self._hearing.settings
        with small as stage:
            seconds = max(1, int(settings.seconds / 20))
            look = OwnSize(stage, inputs, self._sizer.work or Work(), hearing.folder, seconds)
            return look, look.fault(self._backend == "cuda", is_suspected, 1 in settings.levels)

    def _fault_in_results(self, what: str, inputs: LargeInputs, look: OwnSize) -> Fault | None:
        assert inputs.compared is not None
        try:
            with self._hearing.stage(inputs.compared) as stage:
                fault = stage.fault_in_results(look.results)
        except CheckError as error:
            self._hearing.leave_out(what, error)
            return None
        if fault and inputs.compared is not inputs.instance:
            return replace(fault, text=f"{fault.text}\n  as rows of a call with {inputs.instance.shapes}")
        return fault

    def _fault_in_judged_values(
        self, what: str, small: Stage, choices: Iterator[LargeInputs]
    ) -> Fault | None:
        """With the first whose results can be judged."""
        for inputs in choices:
            with contextlib.suppress(TooSlowError, PartlyRunError):
                if self._can_be_judged(inputs.cost) and inputs.expected is not None:
                    look, fault = self._look(small, inputs, is_suspected=False)
                    if fault or look.results:
                        return fault or self._fault_in_results(what, inputs, look)
        self._hearing.leave_out(what, "it is too large")
        return None

    def fault(self, small: Stage, is_suspected: bool) -> Fault | None:
        """On the task's own values."""
        hearing, cause, choices = self._hearing, "it is too large", self._large_inputs(small)
        for inputs in choices:
            try:
                look, fault = self._look(small, inputs, is_suspected)
                break
            except TooSlowError:
                # The time may be PyTorch's, which computes nothing on hollow inputs.
                cause = "it is too slow"
        else:
            hearing.leave_out(OWN_SIZE, cause)
            return None
        self._has_seen_values, self.has_seen_the_end = bool(look.results), look.has_compared_last_element
        ran = "all blocks ran once" if self._backend == "cuda" else "its first and last blocks ran"
        how = "" if look.results else ", and no values were compared"
        hearing.leave_out(f"a whole check at {OWN_SIZE}", ran + how)
        if fault or not look.results:
            return fault
        if self._can_be_judged(inputs.cost):
            return self._fault_in_results(_VALUES, inputs, look)
        return self._fault_in_judged_values(_VALUES, small, choices)

    def gross_error(self, small: Stage, whole: Instance) -> Fault | None:
        """Where no bound says much."""
        return self._look(small, LargeInputs.whole(whole), is_suspected=False)[1]

    def fault_when_varied(self, small: Stage, spreads: bool) -> Fault | None:
        if not self._has_seen_values:
            return None
        return self._fault_in_judged_values(_OTHER_VALUES, small, self._large_inputs(small, spreads))

    def refuse_unseen_offsets(self) -> None:
        """Raises CheckError."""
        if self._sizer.largest > 1 << 31 and not self.has_seen_the_end:
            raise CheckError(
                f"it passes at smaller sizes, but at {OWN_SIZE} a tensor has more than 2^31 elements, where "
                "32-bit offsets wrap, and that is too large to try"
            )
