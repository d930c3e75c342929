"""Chooses the inputs for calls at the task's own size, where a whole check cannot be afforded."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from conformance.errors import CheckError
from conformance.judge import sampled_yardstick
from conformance.judge.check_options import allowances_for
from conformance.judge.cuts import cuts_of
from conformance.judge.hearing import Hearing
from conformance.judge.large_inputs import LargeInputs, other_values
from conformance.judge.own_size import Means, OwnSize, PartlyRunError
from conformance.judge.sizing import Cost, Sizer
from conformance.judge.stage import Stage, TooSlowError, UnjudgedError
from conformance.judge.tasks import Instance, Task
from conformance.judge.verdict import Fault
from conformance.judge.work import Work
from conformance.tracing.program import Program
from conformance.values.long_sums import length_of_long_sums

OWN_SIZE = "the task's own size"
_MOST_MULTIPLICATIONS = {"ptx": 1 << 38, "cuda": 1 << 50}
# Of all copies of an element: on the host if all rows differ, and on a GPU if some are repeated.
_BYTES_OF_COPIES, _BYTES_ON_A_GPU = 48, 16
# What may be judged as `check` does. Of anything larger, a sample is.
_JUDGED = {"ptx": Cost(1 << 25, 1 << 31), "cuda": Cost(1 << 28, 1 << 42)}
# Of the memory, for the yardstick. The rest is for the inputs, the results and the workers.
_SHARE_OF_THE_ROOM = 0.6
# What the interpreter tries whole, if the blocks at the ends give no final values.
_RUN_WHOLE = Cost(1 << 26, 1 << 31)
_PRECISION, _OTHER_VALUES = f"the precision at {OWN_SIZE}", f"other values at {OWN_SIZE}"


class UnexplainedError(CheckError):
    """An error that is too large to pass, and that cannot be shown to be a fault."""


def _is_within(cost: Cost | None, budget: Cost) -> bool:
    return cost is not None and cost.excess(budget) <= 1


class Looks:
    """Its methods take `small`, the task at a size at which the solution has run."""

    def __init__(self, hearing: Hearing, task: Task, sizer: Sizer) -> None:
        self._hearing, self._task, self._sizer = hearing, task, sizer
        self._backend = hearing.bench.backend
        self._budget = Cost(
            hearing.settings.most_bytes // _BYTES_OF_COPIES, _MOST_MULTIPLICATIONS[self._backend]
        )
        self._cost = sizer.cost(task.sizes)
        # Whether the task's own values have shown that no others can be judged.
        self._is_hopeless = False
        # The inputs with the task's own values, for others to be made of.
        self._drawn: LargeInputs | None = None
        # Whether a check could say nothing of those, and whether a sample has passed by a long sum.
        self._has_no_bound = self._is_excused = False
        # Whether the last element of each result was compared.
        self.has_seen_the_end = False

    def _end_rows(self, hollow: Instance) -> LargeInputs | None:
        """If they stand for all."""
        for cut in cuts_of(hollow):
            sizes = self._sizer.giving(cut.of(hollow), 2 * cut.rows)
            if _is_within(cut.cost, self._budget) and (sizes or _is_within(self._cost, self._budget)):
                hearing = self._hearing
                made = self._task.with_own_reference(
                    sizes or self._task.sizes, hearing.bench.device, hearing.settings.seed
                )
                rows = LargeInputs(hollow, made if sizes else cut.of(made), cut.cost, cut.rows)
                if not rows.depends_on_other_rows():
                    return rows
        return None

    def _large_inputs(self, small: Stage) -> Iterator[LargeInputs]:
        """Those that can be afforded, the better first."""
        task, cost = self._task, self._cost
        if cost is None or self._sizer.work is None:
            return
        has_room = self._sizer.weights <= self._budget.elements and (
            self._backend == "ptx" or _BYTES_ON_A_GPU * cost.elements <= torch.cuda.mem_get_info()[1]
        )
        take_zeros = not small.has_structure and all(
            own.is_floating_point() for own in small.instance.tensors
        )
        with self._hearing.of_the_task():
            hollow = task.instance(task.sizes, "meta", 0)
            if rows := has_room and take_zeros and self._end_rows(hollow):
                yield rows
            elif _is_within(cost, self._budget):
                yield LargeInputs(hollow, self._hearing.instance(task, task.sizes), cost)
            if has_room:
                yield LargeInputs(hollow, None, are_valid=take_zeros)

    def _look(self, small: Stage, inputs: LargeInputs, is_suspected: bool) -> tuple[OwnSize, Fault | None]:
        hearing, settings, cost = self._hearing, self._hearing.settings, self._cost
        fits, seconds = _is_within(cost, self._budget), max(1, int(settings.seconds / 20))
        means = Means(self._backend == "cuda", fits, fits and _is_within(cost, _RUN_WHOLE), seconds)
        with small as stage:
            look = OwnSize(stage, inputs, self._sizer.work or Work(), hearing.folder, means)
            return look, look.fault(is_suspected, 1 in settings.levels)

    @functools.cached_property
    def _program(self) -> Program | None:
        """At the task's own size, if that can be had from tensors that have no elements."""
        try:
            return self._task.instance(self._task.sizes, "meta", 0).recorded()[0]
        except Exception:
            return None

    @property
    def _long_sum(self) -> int:
        return length_of_long_sums(self._program) if self._program else 0

    def _is_sampled(self, inputs: LargeInputs) -> bool:
        return self._has_no_bound or not _is_within(inputs.cost, _JUDGED[self._backend])

    def _has_room_for_yardstick(self, inputs: LargeInputs, room: float) -> bool:
        if not (inputs.cost and self._cost and self._program):
            return False
        return sampled_yardstick.bytes_for(self._program) * inputs.cost.elements / self._cost.elements <= room

    def _fault_in_sample(self, inputs: LargeInputs, results: list[Any]) -> Fault | None:
        assert inputs.compared is not None
        hearing = self._hearing
        if not (places := sampled_yardstick.places_to_judge(results, inputs.expected)):
            return None
        free = torch.cuda.mem_get_info()[0] if self._backend == "cuda" else hearing.settings.most_bytes
        room, allowed = _SHARE_OF_THE_ROOM * free, allowances_for(inputs.compared, hearing.settings)
        too_little = None if self._has_room_for_yardstick(inputs, room) else room
        try:
            finding = sampled_yardstick.finding_at(
                places, results, inputs.expected, inputs.compared, allowed, too_little
            )
        except CheckError as error:
            raise UnexplainedError(
                f"at {OWN_SIZE} it differs from the reference, and whether by rounding is not known: {error}"
            ) from None
        if finding.is_excused and self._long_sum:
            self._is_excused = True
            hearing.leave_out(_PRECISION, "a long sum's rounding could explain its error there")
        return inputs.fault("accuracy", finding.fault, hearing.folder) if finding.fault else None

    def _fault_in_results(self, inputs: LargeInputs, look: OwnSize) -> Fault | None:
        """Raises CheckError if they cannot be judged."""
        if not (inputs.compared and look.results):
            raise CheckError("it is too large")
        if self._is_sampled(inputs):
            return self._fault_in_sample(inputs, look.results)
        try:
            with self._hearing.stage(inputs.compared, known=inputs.of_the_reference) as stage:
                fault = stage.fault_in_results(look.results)
        except CheckError as error:
            # The task's own values must be judged in one way or another.
            if inputs.variation and not isinstance(error, UnjudgedError):
                raise
            self._has_no_bound = True
            return self._fault_in_sample(inputs, look.results)
        if fault and inputs.rows:
            return replace(fault, text=f"{fault.text}\n  as rows of a call with {inputs.instance.shapes}")
        return fault

    def fault(self, small: Stage, is_suspected: bool) -> Fault | None:
        """On the task's own values."""
        hearing, cause, self._is_hopeless = self._hearing, "it is too large", True
        for inputs in self._large_inputs(small):
            try:
                look, fault = self._look(small, inputs, is_suspected)
                break
            except TooSlowError:
                # The time may be PyTorch's, which computes nothing on zeros.
                cause = "it is too slow"
        else:
            hearing.leave_out(OWN_SIZE, cause)
            return None
        self.has_seen_the_end = look.has_compared_last_element
        ran = "all blocks ran once" if look.has_run_all_blocks else "its first and last blocks ran"
        hearing.leave_out(
            f"a whole check at {OWN_SIZE}", ran + ", and no values were compared" * (not look.results)
        )
        if fault or not look.results:
            return fault
        fault, self._is_hopeless = self._fault_in_results(inputs, look), False
        # A copy does not hold the reference's results.
        self._drawn = replace(inputs)
        return fault

    def gross_error(self, small: Stage, whole: Instance) -> Fault | None:
        """Where no bound says much."""
        self._hearing.leave_out(_PRECISION, "rounding could explain a large error there")
        return self._look(small, LargeInputs(whole, whole), is_suspected=False)[1]

    def _variations(self, small: Stage) -> Iterator[LargeInputs]:
        keeps = bool(self._hearing.settings.keep)
        is_free, valid = not (keeps or small.has_structure), small.passed_stresses
        inputs, self._drawn = self._drawn or next(self._large_inputs(small), None), None
        if inputs is None or inputs.compared is None:
            self._hearing.leave_out(_OTHER_VALUES, "it is too large")
            return
        zeros = inputs.with_mostly_zeros(valid, self._long_sum) if is_free else {}
        if self._is_sampled(inputs):
            self._hearing.leave_out(_OTHER_VALUES, "it is too large")
            yield from inputs.variations(zeros) if self._is_excused else ()
        elif is_free:
            yield from inputs.variations(other_values(valid) | zeros)
        else:
            # Only the task's own code can give other values the same structure.
            own = inputs.compared if keeps else self._hearing.instance(self._task, self._task.sizes, True)
            yield replace(inputs, compared=own.varied(not keeps))

    def fault_when_varied(self, small: Stage) -> Fault | None:
        """A solution may take another path at its task's size."""
        is_wanted = 3 in self._hearing.settings.levels and not self._is_hopeless
        for inputs in self._variations(small) if is_wanted else ():
            try:
                look, fault = self._look(small, inputs, is_suspected=False)
            except (TooSlowError, PartlyRunError) as error:
                self._hearing.leave_out(_OTHER_VALUES, str(error) or "it is too slow")
                return None
            try:
                if fault := fault or self._fault_in_results(inputs, look):
                    return fault
            except UnexplainedError:
                raise
            except CheckError as error:
                self._hearing.leave_out(_OTHER_VALUES, error)
                return None
        return None

    def refuse_unseen_offsets(self) -> None:
        """Raises CheckError."""
        if self._sizer.largest > 1 << 31 and not self.has_seen_the_end:
            raise CheckError(
                f"it passes at smaller sizes, but at {OWN_SIZE} a tensor has more than 2^31 elements, where "
                "32-bit offsets wrap, and that is too large to try"
            )
