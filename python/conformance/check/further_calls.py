"""Checks the calls of cases/other_calls.py, once the example has passed, and adds them to its report."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

from conformance.cases.other_calls import OtherCall
from conformance.cases.recipe import CALL, FORWARD, PASSED, REFUSED, word_for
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
    wrong, statuses = [], set()
    for call in calls:
        record = Record()
        try:
            other = subject.called_with(call)
            with CaseRuns(other, backend, record, progress, None) as cases:
                outcome = cases.run_example_alone()
        except (DefinitionError, CheckError):
            continue
        failed = {check["name"] for check in outcome.failed_checks}
        statuses.add(verdict.status_of(outcome))
        # A tensor of another shape than the kernel expects may well make it overrun or raise.
        if PASSED in statuses or (failed and not call.is_guess):
            return other
        wrong += [other] if failed and failed <= {"values", "accuracy", "non_finite", "results"} else []
    return wrong[0] if wrong else " (refused)" * (REFUSED in statuses)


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
        _add(report, own, word_for(other.call.text.replace(" = ", "_")))
    report["run"]["domains"][FORWARD] = with_more(report["run"]["domains"][FORWARD], passed, gaps)
    return report, notes


def _add(report: Report, other: Report, label: str) -> None:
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
