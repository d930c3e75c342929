"""Tells a failure: its cause, its smallest example and the user's own lines. Saves what repeats it."""

from __future__ import annotations

import json
import linecache
import os
import re
import tempfile
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from conformance.cases.case_files import save_case
from conformance.cases.gradients import Differentiable
from conformance.cases.recipe import BACKWARD, CALL, IN_THE_CALLER, Change, Recipe, listed
from conformance.check.reach import Reach
from conformance.check.record import Report, as_json
from conformance.check.smallest import Example
from conformance.check.subject import Subject
from conformance.errors import CheckError, Failure
from conformance.tracing.axes import Axes
from conformance.tracing.graph import name_of
from conformance.values.allowances import MEANINGS
from conformance.worker import library
from conformance.worker.sources import Place

_MOST_VALUES_SHOWN = 8
_MOST_LINES_SHOWN = 3
_MOST_PRINTED_LINES = 6
# In place of the reports' own, which is for plugins and the command line.
_ADVICE = {
    "inputs_unchanged": "if it is meant to, name that tensor in overwrites",
    "timeout": "if it is only slow, raise timeout",
    "repeat": "look for a missing barrier; if it adds with atomics, pass deterministic=False",
    "schedule": "look for a missing barrier; if it adds with atomics, pass deterministic=False",
    "alignment": "if it needs more, say so with alignment",
    "stream_order": "launch everything on PyTorch's current stream",
    "side_stream": "make the current stream wait for it before returning",
    "graph_replay": "if it is never to be captured in a CUDA graph, pass graphs=False",
    "graph_lifetime": "never free memory that a graph may hold, or else pass graphs=False",
    "launch": "a refusal may not depend on the values of floats; keep leaves an input's values alone",
    "non_finite": "let them through; if the inputs never have any, pass non_finite=False",
    "race": 'order the two with a barrier, wait or fence; if harmless, pass waive={"race": "the reason"}',
    "results": "",
}


def _advice(cause: dict[str, Any], needed: frozenset[str], change: Change | None) -> str:
    if change and change.kind == "layouts" and not needed:
        return "go by its strides, or call contiguous() on it"
    if change and change.kind == "huge":
        return "compute offsets in 64 bits, as with tl.program_id(0).to(tl.int64)"
    if cause["check"] not in ("values", "accuracy"):
        return _ADVICE.get(cause["check"], str(cause.get("advice", "")))
    if not needed:
        return "" if change and change.kind != "values" else "no allowance explains this"
    meant = " and ".join(MEANINGS[own] for own in sorted(needed))
    return f"if the kernel is meant to {meant}, pass allow={json.dumps(sorted(needed))}"


def _way_out(recipe: Recipe, advice: str, parts: Differentiable) -> Iterator[str]:
    change = recipe.change
    if change and change.declaration and change.declaration not in advice:
        refusal = "raise an AssertionError for it, or " * (change.kind not in ("values", "parameters"))
        yield f"if that is outside the kernel's domain, {refusal}pass {change.declaration}"
    if recipe.op == BACKWARD and parts.lacking:
        yield (
            f"it gives None for the gradient of {listed(parts.lacking)}. If that is meant, set "
            "requires_grad on just the inputs that need one"
        )
    if recipe.op == BACKWARD and parts.detached:
        yield (
            f"its {listed(parts.detached)} has no gradient. If that is meant, say so with "
            "mark_non_differentiable, or detach it in the reference"
        )
    if recipe.op == BACKWARD:
        yield "if its gradients are never used, pass backward=False"


def _tensor_text(name: str, tensor: Any) -> str:
    text = f"{name} = {name_of(tensor.dtype)}{list(tensor.shape)}"
    if not 0 < tensor.numel() <= _MOST_VALUES_SHOWN:
        return text
    values = [
        f"{value:.8g}" if isinstance(value, float) else str(value) for value in tensor.flatten().tolist()
    ]
    return f"{text} of {', '.join(values)}"


def _places(example: Example, message: str, reach: Reach, report: Report) -> list[Place]:
    """Those that the finding or the exception names, or else where the kernel starts."""
    kernels = [(own.fn.__code__.co_filename, own.fn.__code__.co_firstlineno) for own in reach.triton_kernels]
    launched = [entry["file"] for entry in report["run"].get("lines", [])]
    files = {Path(file).name: file for file in [*(file for file, _ in reach.functions + kernels), *launched]}
    named = [
        (files[name], int(line))
        for name, line in re.findall(r"([\w.-]+\.py):(\d+)", message)
        if name in files
    ]
    raised = example.outcome.problem.places if example.outcome.problem else ()
    return list(dict.fromkeys(named or raised or map(_definition, kernels[:2] + reach.functions[:1])))


def _definition(place: Place) -> Place:
    """Past its decorators."""
    lines = linecache.getlines(place[0])[place[1] - 1 :]
    if not lines or not lines[0].lstrip().startswith("@"):
        return place
    return place[0], place[1] + next(
        (i for i, line in enumerate(lines) if line.lstrip().startswith("def ")), 0
    )


def _source_lines(places: list[Place]) -> Iterator[str]:
    for file, line in places[:_MOST_LINES_SHOWN]:
        shown = os.path.relpath(file) if Path(file).is_relative_to(Path.cwd()) else file
        yield f"{shown}:{line}: {linecache.getline(file, line).strip()}".removesuffix(": ")


def details_of(result: dict[str, Any], check: dict[str, Any]) -> list[str]:
    """Such as the worst element, and its expected value."""
    alone = {"dtype": "", "precision": None} | result | {"checks": [check], "log": ""}
    lines = library.ask("describe_case", result=as_json(alone)).splitlines()
    return [line[2:] for line in lines if line.startswith("    ")]


def _text(
    report: Report, failed: list[Recipe], example: Example, subject: Subject, needed: frozenset[str]
) -> Iterator[str]:
    cause, *others = report["causes"]
    result = example.outcome.result or {}
    check = next(own for own in example.outcome.failed_checks if own["name"] == cause["check"])
    message = check.get("message", "").removeprefix("the call failed: ")
    gradients = "in the gradients, " if cause["op"] != "kernel" else ""
    yield f"{gradients}{cause['what']} ({cause['check']}): {message}"
    if example.recipe.suffix == IN_THE_CALLER:
        yield "this is the function in this process; the copy that was sent to the worker passed"
    change = failed[0].change
    if changes := [own.text for own in (subject.call, change) if own]:
        yield f"brought on by {', and '.join(changes)}"
    if example.outcome.tuning.used:
        yield f"autotuned as {'; '.join(example.outcome.tuning.used[-2:])}"
    inputs = "; ".join(_tensor_text(*item) for item in (example.tensors or {}).items())
    yield f"smallest example: {inputs or cause['example']}"
    yield from details_of(result, check)
    yield from _source_lines(_places(example, message, subject.reach, report))
    yield from (f"| {line}" for line in result.get("log", "").splitlines()[-_MOST_PRINTED_LINES:])
    ran = sum(case["status"] != "skip" for case in report["cases"])
    yield f"in {cause['count']} of the {ran} cases that ran, such as {failed[0].id}"
    if advice := _advice(cause, needed, change):
        yield f"next: {advice}"
    yield from _way_out(failed[0], advice, subject.job.differentiable)
    if subject.call:
        keep = json.dumps([*subject.job.options.keep, subject.call.name])
        yield f"if it is never called with {subject.call.text}, refuse that, or pass keep={keep}"
    told = [change] if change else []
    for own in [recipe.change for recipe in failed if recipe.change]:
        if len(told) <= _MOST_LINES_SHOWN and not any(map(own.is_like, told)):
            is_new = own.declaration not in ("", *(other.declaration for other in told))
            yield f"also brought on by {own.text}" + f" ({own.declaration})" * is_new
            told.append(own)
    for other in others:
        yield f"also {other['what']} ({other['check']}), such as in {other['example']}"


def with_one_declaration_of_axes(failed: list[Recipe], axes: Axes) -> list[Recipe]:
    """It fixes every axis along which a case has failed."""
    subjects = {own.change.subject for own in failed if own.change and own.change.kind == "sizes"}
    return [
        replace(own, change=replace(own.change, declaration=axes.declaration_without(subjects)))
        if own.change and own.change.kind == "sizes" and own.change.subject
        else own
        for own in failed
    ]


def _save(example: Example, subject: Subject, file: Path) -> None:
    if example.tensors is not None:
        attributes = example.recipe.attributes | ({CALL: subject.call.text} if subject.call else {})
        save_case(
            replace(example.recipe, attributes=attributes),
            example.tensors,
            f"It fails as {example.recipe.id}.",
            file,
        )


def failure_of(
    report: Report,
    others: list[Recipe],
    first: Example,
    smallest: Example,
    subject: Subject,
    needed: frozenset[str],
) -> Failure:
    """`smallest` is what shrinking made of `first`. `others` have failed too. `needed` would excuse them."""
    lines, folder = list(_text(report, [first.recipe, *others], smallest, subject, needed)), Path()
    try:
        folder = Path(tempfile.mkdtemp(prefix="conformance-"))
        saved = folder / ("shrunk.json" if smallest.is_shrunk else "cases.json")
        _save(first, subject, folder / "cases.json")
        if smallest.is_shrunk:
            _save(smallest, subject, saved)
            next(case for case in report["cases"] if case["id"] == first.recipe.id)["shrunk"] = str(saved)
        (folder / "report.json").write_text(json.dumps(report))
        lines += [f"to try it alone: cases=[{str(saved)!r}]"] if saved.exists() else []
    except (OSError, CheckError) as error:
        lines.append(f"it could not be saved: {error}")
    failure = Failure(lines[0] + "\n" + textwrap.indent("\n".join(lines[1:]), "  "))
    failure.report, failure.folder = report, folder
    return failure
