"""Checks the calls of cases/other_calls.py, once the example has passed, and adds them to its report."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

import torch

from conformance.cases.other_calls import OtherCall
from conformance.cases.recipe import CALL, EXAMPLE, FORWARD, PASSED, REFUSED, Recipe, word_for
from conformance.check import verdict
from conformance.check.case_runs import CaseRuns
from conformance.check.domain import with_more
from conformance.check.progress import Progress
from conformance.check.record import Record, Report
from conformance.check.subject import Subject
from conformance.errors import CheckError
from conformance.tracing.arguments import DefinitionError
from conformance.worker import library

Result = tuple[Report, list[str]]

# Each takes as long as the example.
_MOST_CALLS = 6
_OF_VALUES = {"values", "accuracy", "non_finite", "results"}
_STORED_CALL = re.compile(rf'"{re.escape(CALL)}"\s*:\s*"([^"]*)"'.encode())


def subject_of_stored_cases(subject: Subject) -> Subject:
    """A case of another call has other inputs or results than the example."""
    files = [Path(own) for own in subject.job.options.cases]
    texts = {
        own for file in files if file.is_file() for own in _STORED_CALL.findall(file.read_bytes()) or [b""]
    }
    if texts <= {b""}:
        return subject
    calls = (own for _, calls in subject.survey.other_calls for own in calls if {own.text.encode()} == texts)
    if (call := next(calls, None)) is None:
        told = ", ".join(sorted(own.decode(errors="replace") or "the example" for own in texts))
        raise CheckError(f"cases has cases of {told}. Give those of one call, which the reference takes")
    return subject.called_with(call)


def _meant(subject: Subject, calls: list[OtherCall], backend: str, progress: Progress) -> Subject | str:
    """The first call that passes, or else the first with wrong values. Or else why there is none."""
    wrong, faulty, accepted, is_refused = list[Subject](), list[Subject](), set(), False
    for call in calls:
        try:
            other = subject.called_with(call)
            with CaseRuns(other, backend, record := Record(), progress, None) as cases:
                cases.run_alone([Recipe(EXAMPLE)])
            (outcome,) = record.ended.values()
        except (DefinitionError, CheckError):
            continue
        failed, status = {check["name"] for check in outcome.failed_checks}, verdict.status_of(outcome)
        if status == PASSED or (failed and not call.is_guess):
            return other
        is_refused |= status == REFUSED
        accepted |= {call.shape} if failed and "launch" not in failed else set()
        # Integers that index by slices may mean nothing, as offsets that do not start at 0.
        if (
            failed
            and "launch" not in failed
            and not (call.value == torch.int64 and other.survey.program.reads_values)
        ):
            (wrong if failed <= _OF_VALUES else faulty).append(other)
    # A tensor of a shape that it does not expect makes a kernel overrun. It expects one that it singles out.
    found = wrong + (faulty if is_refused and len(accepted) == 1 else [])
    return found[0] if found else " (refused)" * (is_refused and not accepted)


def with_further_calls(
    subject: Subject, result: Result, backend: str, progress: Progress, run: Callable[[Subject], Result]
) -> Result:
    """Raises Failure."""
    (report, notes), passed, gaps = result, list[str](), list[str]()
    for name, calls in subject.survey.other_calls:
        other = _meant(subject, calls, backend, progress) if len(passed) < _MOST_CALLS else ""
        if isinstance(other, str):
            gaps.append(f"other values of {name}{other}")
            continue
        assert other.call is not None
        try:
            own, more = run(other)
        except CheckError as error:
            gaps.append(f"{other.call.text} ({str(error).splitlines()[0]})")
            continue
        passed.append(f"also with {other.call.text}")
        lacking = own["run"]["domains"][FORWARD].partition("not tried: ")[2]
        if lacking not in report["run"]["domains"][FORWARD]:
            gaps.append(f"with {other.call.text} [{lacking}]")
        notes += [note for note in more if note not in notes]
        add_cases(report, own, word_for(other.call.text.replace(" = ", "_")))
    report["run"]["domains"][FORWARD] = with_more(report["run"]["domains"][FORWARD], passed, gaps)
    return report, notes


def add_cases(report: Report, other: Report, label: str) -> None:
    run = report["run"]
    report["cases"] += [case | {"id": case["id"].replace("/", f"/{label}/", 1)} for case in other["cases"]]
    run["operators"] = list(dict.fromkeys(run["operators"] + other["run"]["operators"]))
    run["seconds"] += other["run"]["seconds"]
    if lines := run.get("lines", []) + other["run"].get("lines", []):
        run["lines"] = [
            {key: own[key] for key in ("file", "reached", "unreached")}
            for own in library.ask("joined_lines", lines=lines)
        ]
    for status, count in other["summary"].items():
        report["summary"][status] += count
