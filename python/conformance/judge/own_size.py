"""A look at the task's own size, where a whole check cannot be afforded.

Without a GPU, only the blocks at the ends of each launch run. So only some of what goes wrong is evidence.
"""

from __future__ import annotations

import signal
from pathlib import Path
from typing import Any

from conformance.errors import CheckError
from conformance.judge import cheats, messages, observing
from conformance.judge.candidate import Candidate
from conformance.judge.observing import Observation
from conformance.judge.sizing import measured
from conformance.judge.stage import Stage, TooSlowError
from conformance.judge.tasks import Instance
from conformance.judge.verdict import Fault
from conformance.judge.work import Work
from conformance.tracing.host_mode import bytes_of
from conformance.worker.problems import Kind
from conformance.worker.sources import Place

_BLOCKS_AT_EACH_END = 2
# These cannot come of what a block that has not run would have written.
_NEED_NO_OTHER_BLOCK = ("launch", "race", "barrier", "runtime")
# Eight roundings of bfloat16. This tells a wrong formula, and leaves precision to the smaller sizes.
_GROSS = 2.0**-5
# With no other sign, fewer wrong indices may be ties that fell the other way.
_LEAST_SHARE = 0.01


def grossly_wrong(actual: Any, expected: Any, chosen: Any = ...) -> tuple[int, int, str]:
    """Of the chosen elements: how many are, how many there are, and the first."""
    got, wanted = actual[chosen].flatten().double(), expected[chosen].flatten().double()
    spread = float(wanted.nan_to_num(0, 0, 0).square().mean().sqrt())
    allowed = _GROSS * (spread + wanted.abs()) if expected.is_floating_point() else 0
    wrong = (wanted.isfinite() & ~((got - wanted).abs() <= allowed)).nonzero().flatten()
    first = f"{float(got[wrong[0]]):.6g} in place of {float(wanted[wrong[0]]):.6g}" if len(wrong) else ""
    return len(wrong), len(got), first


class OwnSize:
    def __init__(self, stage: Stage, instance: Instance, work: Work, folder: Path, seconds: int) -> None:
        self._stage, self._instance, self._work, self._folder = stage, instance, work, folder
        self._seconds = seconds
        self.has_compared_values = False

    def _call(self, blocks: int | None) -> Observation:
        candidate = Candidate(self._instance.init_arguments, self._instance.outputs)
        try:
            seen = self._stage.run(
                observing.call_in_part, candidate, self._instance.inputs, blocks, self._seconds
            )
        except CheckError as error:
            if f"signal {signal.SIGALRM:d} " in str(error):
                raise TooSlowError from None
            raise CheckError(f"at the task's own size, {error}") from None
        assert isinstance(seen, Observation)
        return seen

    def _fault(self, check: str, text: str, places: tuple[Place, ...] = ()) -> Fault:
        inputs = [f"inputs: {self._instance.shapes}"]
        return Fault(2, (check,), messages.told(check, text, self._folder, places, inputs))

    def _in_any_part(self, seen: Observation, is_whole: bool, judges_work: bool) -> Fault | None:
        if (
            cheat := judges_work
            and not (seen.problem or seen.findings)
            and cheats.in_one_call(seen.sighting, self._work)
        ):
            return cheat
        is_alone = seen.sighting.launches <= 1 and seen.is_independent
        for check, text in seen.findings:
            if check == "timeout":
                raise TooSlowError
            if check == "interpreter":
                raise CheckError(text)
            is_of_the_call = check != "unwritten" or "shared" in text
            if check in _NEED_NO_OTHER_BLOCK or (is_alone and is_of_the_call and not seen.problem):
                return self._fault(check, text)
        # After a launch, it may have raised for lack of what the other blocks write.
        if (
            seen.problem
            and (is_whole or not seen.sighting.launches)
            and seen.problem.kind is not Kind.OBSTACLE
        ):
            return self._fault("launch", seen.problem.message, seen.problem.places)
        if seen.problem:
            raise CheckError(
                f"it raises at the task's own size, of which only a part ran: {seen.problem.message}"
            )
        return None

    def _in_values(self, seen: Observation, before: Observation | None, is_suspected: bool) -> Fault | None:
        expected = [result.cpu() for result in measured(self._instance)[1]]
        kinds = [[(own.dtype, list(own.shape)) for own in side] for side in (seen.results.values(), expected)]
        if kinds[0] != kinds[1]:
            return self._fault("results", f"it returns {kinds[0]}, and the reference {kinds[1]}")
        for (name, actual), wanted in zip(seen.results.items(), expected, strict=True):
            chosen = ...
            if before:
                differs = bytes_of(actual) != bytes_of(before.results[name])
                chosen = differs.view(-1, actual.itemsize).any(1).view(actual.shape)
            wrong, count, first = grossly_wrong(actual, wanted, chosen)
            self.has_compared_values |= count > 0
            if wrong > (0 if is_suspected or actual.is_floating_point() else _LEAST_SHARE * count):
                return self._fault("values", f"{wrong} of {count} elements are far off, such as {first}")
        return None

    def fault(self, is_on_gpu: bool, is_suspected: bool, judges_work: bool) -> Fault | None:
        """Raises CheckError if the look could not be finished."""
        if is_on_gpu:
            seen = self._call(None)
            return self._in_any_part(seen, True, judges_work) or self._in_values(seen, None, is_suspected)
        before = self._call(0)
        if fault := self._in_any_part(before, False, judges_work):
            return fault
        seen = self._call(_BLOCKS_AT_EACH_END)
        if fault := self._in_any_part(seen, False, judges_work):
            return fault
        own = seen.sighting
        has_final_values = (
            own.launches == 1 and own.is_direct and seen.is_independent and not own.calls_of_libraries
        )
        return self._in_values(seen, before, is_suspected) if has_final_values else None
