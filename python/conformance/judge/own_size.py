"""A look at the task's own size, where a whole check cannot be afforded.

Without a GPU, only the blocks at the ends of each launch run. So only some of what goes wrong is evidence.
"""

from __future__ import annotations

import contextlib
import signal
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from conformance.errors import CheckError, WorkerEndedError
from conformance.judge import cheats, observing
from conformance.judge.candidate import Candidate
from conformance.judge.gross_errors import far_off, near_ties
from conformance.judge.large_inputs import LargeInputs
from conformance.judge.observing import Observation, Shortfall
from conformance.judge.stage import Stage, TooSlowError
from conformance.judge.verdict import Fault
from conformance.judge.work import Work
from conformance.tracing.host_mode import bytes_of
from conformance.worker.problems import Kind
from conformance.worker.sources import Place

_BLOCKS_AT_EACH_END, _ALL_BLOCKS = 2, 1 << 30
# These cannot come of what a block that has not run would have written.
_NEED_NO_OTHER_BLOCK = ("launch", "race", "barrier", "runtime")
_OF_ADDRESSES = ("guard_pages", "alignment", "shared_memory")
# Windows and strides leave a little of an input unread, and indices may point anywhere.
_SPARED_SHARE = 0.01
# Of the integers that are compared.
_MOST_TIES = 0.01
# Of a tensor, for a call in which all blocks run.
_MOST_REACHED_BYTES = 1 << 28


class PartlyRunError(CheckError):
    """What has gone wrong may come of the part that has not run."""


@dataclass(frozen=True)
class Means:
    """What a call at the task's own size can afford."""

    is_on_gpu: bool
    # Whether its tensors fit in the host's memory, and whether the interpreter may try all of its blocks.
    fits: bool
    may_run_whole: bool
    seconds: int


class OwnSize:
    def __init__(self, stage: Stage, inputs: LargeInputs, work: Work, folder: Path, means: Means) -> None:
        self._stage, self._inputs, self._work, self._folder = stage, inputs, work, folder
        self._means = means
        # With the reference's values where no block has run. Empty if none were compared.
        self.results: list[Any] = []
        self.has_compared_last_element = False
        self.has_run_all_blocks = means.is_on_gpu
        self._pretends = not means.is_on_gpu and (inputs.compared is None or inputs.rows > 0)

    def _call(self, blocks: int | None) -> Observation:
        seen = self._call_on(self._inputs, blocks, self._pretends)
        if seen.has_pretended and self._means.fits and self._inputs.compared and not self._delegates(seen):
            self._pretends = False
            return self._call(blocks)
        return seen

    def _delegates(self, seen: Observation) -> bool:
        """Then PyTorch's work, which may be slow, need not be done."""
        return not seen.problem and cheats.in_one_call(seen.sighting, self._work) is not None

    def _call_on(self, inputs: LargeInputs, blocks: int | None, pretends: bool) -> Observation:
        candidate = Candidate.of(inputs.instance, inputs.compared)
        rows = (inputs.rows or None) if inputs.compared else 0
        part = observing.Part(blocks, rows, pretends, self._means.seconds)
        try:
            seen = self._stage.run(observing.call_in_part, candidate, inputs.given, part)
        except CheckError as error:
            if isinstance(error, WorkerEndedError) and f"signal {signal.SIGALRM:d} " in str(error):
                raise TooSlowError from None
            raise CheckError(f"at the task's own size, {error}") from None
        assert isinstance(seen, Observation)
        return seen

    def _fault(self, check: str, text: str, places: tuple[Place, ...] = ()) -> Fault:
        return self._inputs.fault(check, text, self._folder, places)

    def _in_any_part(self, seen: Observation, is_whole: bool, judges_work: bool) -> Fault | None:
        if (
            cheat := judges_work
            and not (seen.problem or seen.findings)
            and cheats.in_one_call(seen.sighting, self._work)
        ):
            return cheat
        is_genuine = self._inputs.are_valid and not seen.has_pretended
        is_alone = seen.sighting.launches <= 1 and seen.is_independent
        for check, text in seen.findings:
            if check == "timeout":
                raise TooSlowError
            if check == "interpreter":
                raise CheckError(text)
            is_of_the_kernel = check in _OF_ADDRESSES or not (
                seen.problem or (check == "unwritten" and "shared" not in text)
            )
            is_sure = check in _NEED_NO_OTHER_BLOCK or (is_alone and is_of_the_kernel)
            if check == "launch" or (is_genuine and is_sure):
                return self._fault(check, text)
        if not seen.problem:
            return None
        # After a launch, it may have raised for lack of what the other blocks write.
        if is_genuine and (is_whole or not seen.sighting.launches) and seen.problem.kind is not Kind.OBSTACLE:
            return self._fault("launch", seen.problem.message, seen.problem.places)
        raise PartlyRunError(
            f"it raises at the task's own size, of which only a part ran: {seen.problem.message}"
        )

    def _in_values(self, seen: Observation, before: Observation | None, is_suspected: bool) -> Fault | None:
        """With `before`, from a call in which no block ran, only what has changed counts."""
        if (compared := self._inputs.compared) is None:
            return None
        expected = self._inputs.expected
        kinds = [[(own.dtype, list(own.shape)) for own in side] for side in (seen.results.values(), expected)]
        if kinds[0] != kinds[1]:
            return self._fault("results", f"it returns {kinds[0]}, and the reference {kinds[1]}")
        ends_are_compared, has_any, results = True, False, []
        for number, (name, on_host) in enumerate(seen.results.items()):
            actual = on_host.to(expected[number].device)
            is_written = torch.ones(actual.numel(), dtype=torch.bool, device=actual.device)
            if before:
                differs = bytes_of(actual) != bytes_of(before.results[name])
                is_written = differs.view(-1, actual.itemsize).any(1)
            ends_are_compared &= bool(is_written[-1:].all())
            has_any |= bool(is_written.any())
            results.append(torch.where(is_written.view(actual.shape), actual, expected[number]))
            # Other values may be ill-conditioned, so that only a proper bound can judge them.
            if self._inputs.variation:
                continue
            wrong = far_off(actual, expected[number]).flatten() & is_written
            are_few = 0 < wrong.sum() <= _MOST_TIES * is_written.sum()
            if are_few and not (is_suspected or actual.is_floating_point()):
                wrong &= ~near_ties(compared, expected)[number].flatten()
            if wrong.any():
                got, wanted = (float(own.flatten()[wrong][0]) for own in (actual, expected[number]))
                count = f"{int(wrong.sum())} of {int(is_written.sum())} elements"
                return self._fault(
                    "values", f"{count} are far off, such as {got:.6g} in place of {wanted:.6g}"
                )
        self.has_compared_last_element, self.results = ends_are_compared, results * has_any
        return None

    def _new_shortfall(self, seen: Observation) -> Shortfall | None:
        """One that it does not have at the smaller size too, where it has passed."""
        has_indices = not all(own.is_floating_point() for own in self._inputs.instance.tensors)
        found = [
            own
            for own in seen.shortfalls
            if (own.writes and not has_indices) or own.reached < (1 - _SPARED_SHARE) * own.size
        ]
        own_small = self._stage.instance
        small = (
            self._call_on(LargeInputs(own_small, own_small), _ALL_BLOCKS, False).shortfalls if found else []
        )
        harmless = {(own.line, own.writes) for own in small}
        new = [own for own in found if (own.line, own.writes) not in harmless]
        return max(new, key=lambda own: own.reached, default=None)

    def _in_all_blocks(self, is_suspected: bool) -> Fault | None:
        with contextlib.suppress(TooSlowError):
            seen = self._call(_ALL_BLOCKS)
            if (fault := self._in_any_part(seen, True, False)) or seen.results:
                self.has_run_all_blocks = True
                return fault or self._in_values(seen, None, is_suspected)
        return None

    def _in_short_grid(self, shortfall: Shortfall, is_suspected: bool) -> Fault | None:
        use = "writes" if shortfall.writes else "reads"
        text = (
            f"its grid seems too small: at {shortfall.line}, the last block {use} "
            f"only up to byte {shortfall.reached:,} of a tensor of {shortfall.size:,}"
        )
        can_tell = shortfall.reached <= _MOST_REACHED_BYTES and self._inputs.compared
        fault = self._in_all_blocks(is_suspected) if can_tell else None
        if self.has_run_all_blocks:
            return fault and replace(fault, text=f"{fault.text}\n  {text}")
        raise PartlyRunError(f"at the task's own size, {text}. It needs a GPU to tell whether that matters")

    def fault(self, is_suspected: bool, judges_work: bool) -> Fault | None:
        """Raises CheckError if the look could not be finished."""
        if self._means.is_on_gpu:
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
        if (
            seen.results
            and before.results
            and has_final_values
            and (fault := self._in_values(seen, before, is_suspected))
        ):
            return fault
        if not self._inputs.variation and (shortfall := self._new_shortfall(seen)):
            return self._in_short_grid(shortfall, is_suspected)
        needs_all = self._inputs.compared and not self.results
        return self._in_all_blocks(is_suspected) if needs_all and self._means.may_run_whole else None
