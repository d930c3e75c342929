"""The steps of one verdict, in a process that has the task and never runs the solution."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from pathlib import Path

from conformance.errors import CheckError
from conformance.judge import definitions
from conformance.judge.hearing import Hearing, NotCompiledError
from conformance.judge.own_inputs import OwnInputs
from conformance.judge.request import Request
from conformance.judge.second_opinion import SecondOpinion
from conformance.judge.tasks import ModelTask
from conformance.judge.verdict import CORRECT, NOT_COMPILED, NOT_JUDGED, WRONG, Fault, Verdict

_MOST_WORKLOADS = 4


def _workloads(hearing: Hearing) -> list[OwnInputs]:
    """Of many, the cheapest, the dearest and some between."""
    request = hearing.request
    with hearing.of_the_task():
        tasks = definitions.tasks_of(request) if request.task.is_json else [ModelTask(request.task)]
    found = sorted((OwnInputs(hearing, own) for own in tasks), key=lambda own: own.expense)
    if len(found) <= _MOST_WORKLOADS:
        return found
    hearing.leave_out(f"{len(found) - _MOST_WORKLOADS} workloads", f"{_MOST_WORKLOADS} are chosen by size")
    return [found[own * (len(found) - 1) // (_MOST_WORKLOADS - 1)] for own in range(_MOST_WORKLOADS)]


def _pass(hearing: Hearing, workload: OwnInputs) -> Verdict:
    sizes, own = hearing.facts["sizes"], workload.sizer.shapes
    smaller = f", and the task's own are {own}" if own and own not in sizes else ""
    return hearing.verdict(CORRECT, f"it passes with the inputs {'; '.join(dict.fromkeys(sizes))}{smaller}")


def _fault_beyond(hearing: Hearing, workload: OwnInputs) -> Fault | None:
    counts = 4 in hearing.settings.levels
    hearing.tell(hearing.verdict(NOT_JUDGED, "") if counts else _pass(hearing, workload))
    try:
        with workload.stage as stage:
            return stage.fault_beyond()
    except CheckError as error:
        if counts:
            raise
        hearing.leave_out("the rest of level 4", error)
        return None


def _conclusion(hearing: Hearing) -> Verdict:
    backend, second = hearing.facts["backend"], None
    if backend == "cuda":
        second = SecondOpinion(hearing, lambda wait: _workloads(hearing)[-1].fault_hidden_by_a_gpu(wait))
    hearing.start_workers(backend)
    workloads = _workloads(hearing)
    last = workloads[-1]
    fault = next(filter(None, (own.fault() for own in workloads)), None)
    if not fault:
        # The second opinion takes longer, and its faults are of a lower level.
        fault = last.fault_on_other_values()
        fault = (second.fault() if second else None) or fault
    if not fault:
        last.looks.refuse_unseen_offsets()
    if (fault := fault or _fault_beyond(hearing, last)) is None:
        return _pass(hearing, last)
    hearing.facts |= {"check": fault.checks[0]} | ({"share": 0.0} if fault.level == 1 else {})
    return hearing.verdict(WRONG, fault.message, fault.level)


def run(
    request: Request, scratch: Path, gpu: str | None, tell: Callable[[tuple[Verdict, bool]], None]
) -> None:
    """`tell` gets each verdict that stands so far, and whether it is final."""
    hearing = Hearing(request, lambda verdict: tell((verdict, False)))
    try:
        hearing.prepare(scratch, gpu)
        verdict = _conclusion(hearing)
    except NotCompiledError as error:
        verdict = hearing.verdict(NOT_COMPILED, str(error))
    except (CheckError, OSError) as error:
        verdict = hearing.verdict(NOT_JUDGED, str(error))
    except Exception:
        verdict = hearing.verdict(NOT_JUDGED, f"the judge has failed:\n{traceback.format_exc()}")
    tell((verdict, True))
