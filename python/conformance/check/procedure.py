"""The steps of one check, in their order."""

from __future__ import annotations

import contextlib
import importlib.util
from collections.abc import Mapping
from types import CodeType
from typing import Any

import torch

from conformance.cases.recipe import (
    FORWARD,
    HUGE,
    IN_THE_CALLER,
    PASSED,
    REFUSED,
    Recipe,
)
from conformance.check import journal, on_the_interpreter, verdict
from conformance.check.case_runs import CaseRuns
from conformance.check.domain import domain_of, with_more
from conformance.check.earlier_failures import EarlierFailure
from conformance.check.failure import failure_of, with_one_declaration_of_axes
from conformance.check.further_calls import Result, add_cases, subject_of_stored_cases, with_further_calls
from conformance.check.options import Options
from conformance.check.own_call import judge_own_call
from conformance.check.progress import Progress
from conformance.check.record import Record, Report
from conformance.check.smallest import Example, smallest_like
from conformance.check.subject import Subject
from conformance.check.supervisor import WantsGpuError
from conformance.check.waivers import apply_waivers, notes_on_waivers
from conformance.errors import CheckError, Failure
from conformance.tracing.arguments import DefinitionError
from conformance.values.advice import fewest_for_all
from conformance.worker.modes import plain_modes

# A copy that has lost something may fail these alone, and it is then safe to call the original.
_HARMLESS = {"values", "accuracy", "non_finite", "launch"}


def run_check(
    kernel: Any, reference: Any, example: Any, given: Mapping[str, Any], caller: CodeType
) -> Result:
    """Gives the report, and what to warn of. Whatever happens, a pytest run's report hears of it."""
    entry, record = journal.Entry(), Record()
    entry.record(record.report(False, "its process ended during the check"))
    try:
        try:
            options = Options.of(given)
            with Progress() as progress:
                subject = Subject(kernel, reference, example, options)
                with plain_modes():
                    report, notes = _with_every_call(subject, record, progress, caller)
        except DefinitionError as error:
            raise CheckError(str(error)) from error.__cause__
    except Failure as failure:
        entry.record(failure.report)
        raise
    except BaseException as error:
        cause = (
            f"the check could not be done: {error}"
            if isinstance(error, Exception)
            else "the check was interrupted"
        )
        entry.record(record.incomplete(cause))
        raise
    entry.record(report)
    return report, notes


def _with_every_call(subject: Subject, record: Record, progress: Progress, caller: CodeType) -> Result:
    if subject.job.options.cases:
        return _on_the_right_backend(subject_of_stored_cases(subject), record, progress, caller)

    def run(other: Subject) -> Result:
        return _on_the_right_backend(other, Record(), progress, caller)

    result = _on_the_right_backend(subject, record, progress, caller)
    return with_further_calls(subject, result, record.run["backend"], progress, run)


def _on_the_right_backend(subject: Subject, record: Record, progress: Progress, caller: CodeType) -> Result:
    def on(backend: str) -> _Run:
        return _Run(subject, backend, record, progress, caller)

    backend = subject.job.options.backend
    if subject.device.type == "cuda":
        result = on("cuda").to_its_end()
        return _with_races_checked(subject, result, record, progress, caller)
    if backend != "auto":
        return on(backend).to_its_end()
    if subject.reach.has_gpu_code:
        return on("ptx").to_its_end()
    if not subject.reach.is_compiled:
        with contextlib.suppress(WantsGpuError):
            return on("cpu").to_its_end(watches_for_gpu=importlib.util.find_spec("triton") is not None)
    # Not every way to a kernel shows in the code.
    run = on("ptx")
    try:
        found = run.to_its_end()
    except (Failure, CheckError):
        if run.cases.has_used_gpu_code:
            raise
    return found if run.cases.has_used_gpu_code else on("cpu").to_its_end()


def _with_races_checked(
    subject: Subject, result: Result, record: Record, progress: Progress, caller: CodeType
) -> Result:
    """A race that leaves the results alone passes on a GPU."""
    if not any(own.has_launched for own in record.ended.values()):
        return result
    run = _Run(subject, "ptx", Record(), progress, caller)
    try:
        other, why_not = run.for_races(on_the_interpreter.cases_for_the_interpreter(record.ended))
    except CheckError as error:
        other, why_not = None, str(error)
    domains = result[0]["run"]["domains"]
    if other is None:
        domains[FORWARD] = with_more(domains[FORWARD], [], [f"races ({why_not.splitlines()[0]})"])
    else:
        # The lines that these few cases have missed may well have run on the GPU.
        other["run"].pop("lines", None)
        add_cases(result[0], other, "on_ptx")
        domains[FORWARD] = with_more(domains[FORWARD], ["races on the interpreter"], [])
    return result


class _Run:
    """A check on one backend."""

    def __init__(
        self, subject: Subject, backend: str, record: Record, progress: Progress, caller: CodeType
    ) -> None:
        self._subject, self._backend, self._record, self._progress = subject, backend, record, progress
        self._options, self._variations = subject.job.options, subject.job.variations
        is_main = not (
            self._options.cases or subject.call or (backend == "ptx" and subject.device.type == "cuda")
        )
        earlier = EarlierFailure(subject, caller) if is_main else None
        self.cases = CaseRuns(subject, backend, record, progress, earlier)

    def to_its_end(self, watches_for_gpu: bool = False) -> Result:
        subject, record, options = self._subject, self._record, self._options
        with self.cases:
            self.cases.run_all(watches_for_gpu)
            verdict.settle_refusals(record.ended)
            for outcome in record.ended.values():
                apply_waivers(outcome, options.waive)
            if (
                self.cases.is_sent
                and not options.cases
                and (self._backend == "cpu" or subject.gpu.type == "cuda")
            ):
                self._call_in_this_process()
            verdict.list_what_was_left_out(record.ended, record.run.get("hardware", ""))
            if any(outcome.failed_checks for outcome in record.ended.values()):
                raise self._failure()
        return self._pass()

    def for_races(self, recipes: list[Recipe]) -> tuple[Report | None, str]:
        """A report, or else why there is none. Raises Failure."""
        if not recipes:
            return None, "no case is small enough for the interpreter"
        with self.cases:
            self.cases.run_alone(recipes)
            ended = self._record.ended
            others = [
                check
                for own in ended.values()
                for check in own.failed_checks
                if check["name"] not in on_the_interpreter.CHECKS
            ]
            for own in ended.values():
                assert own.result is not None
                own.result["checks"] = [check for check in own.result["checks"] if check not in others]
            if any(own.failed_checks for own in ended.values()):
                raise self._failure()
        if all(verdict.status_of(ended.get(own)) == PASSED and ended[own].has_launched for own in recipes):
            return self._record.completed(""), ""
        told = [check.get("message") for check in others]
        told += [own.result.get("message") for own in ended.values() if own.result]
        return None, next(filter(None, told), "it launches nothing on the interpreter")

    def _pass(self) -> Result:
        """Raises CheckError."""
        subject, ended, options = self._subject, self._record.ended, self._options
        if self.cases.obstacle:
            raise CheckError(self.cases.obstacle)
        verdict.refuse_an_empty_pass(ended, subject, self._backend)
        if self._backend != "cpu":
            verdict.refuse_an_unlaunched_kernel(ended, subject)
        if self.cases.earlier:
            self.cases.earlier.forget()
        domain = "only the given cases" if options.cases else domain_of(ended, subject, self.cases.gaps)
        self._record.run["domains"] = {FORWARD: domain}
        notes = [*verdict.notes_on_a_pass(ended, subject, self._backend)]
        return self._record.completed(""), [*notes, *notes_on_waivers(ended.values(), options.waive)]

    def _call_in_this_process(self) -> None:
        ended = self._record.ended
        has_failed = any(outcome.failed_checks for outcome in ended.values())
        device = torch.device("cpu") if self._backend == "cpu" else self._subject.gpu
        for example, outcome in ended.items():
            failed = {check["name"] for check in outcome.failed_checks}
            is_open = bool(failed) and failed <= _HARMLESS if has_failed else not self.cases.why_stopped
            if (
                not example.is_example
                or example.suffix
                or example.in_graph
                or not is_open
                or verdict.status_of(outcome) == REFUSED
            ):
                continue
            recipe, own = judge_own_call(self._subject, self.cases.supervisor, example.op, device)
            if not has_failed:
                self.cases.accept(recipe, own)
            elif not own.failed_checks or (outcome.problem and not own.problem):
                raise CheckError(
                    "the kernel could not be sent as it is: its copy in the worker fails on the example "
                    f"({outcome.failed_checks[0].get('message')}), and in this process it does not. Does it "
                    "depend on a setting or a patch that its own code does not name?"
                )

    def _needed(self) -> frozenset[str]:
        """The allowances under which all wrong values would be good. Empty if some would stay wrong."""
        needs = [
            outcome.needed
            for outcome in self._record.ended.values()
            if {check["name"] for check in outcome.failed_checks} & {"values", "accuracy"}
        ]
        fewest = fewest_for_all(needs)
        return fewest and self._options.allow | fewest

    def _failure(self) -> Failure:
        report = self._record.completed(f"it was not run, since {self.cases.why_stopped}")
        cause, ended = report["causes"][0], self._record.ended
        failed = [recipe for recipe, outcome in ended.items() if outcome.failed_checks]
        # The plan has the plainest changes first.
        recipe = next(
            own
            for own in failed
            if own.op == cause["op"]
            and cause["check"] in [check["name"] for check in ended[own].failed_checks]
        )
        self._progress.text = "shrinking a failure"
        tensors, outcome = self.cases.supervisor.ask("tensors", recipe), ended[recipe]
        recipe, *failed = with_one_declaration_of_axes([recipe, *failed], self._variations.axes)
        first = smallest = Example(recipe, tensors, outcome)
        if recipe.suffix != IN_THE_CALLER:
            if self.cases.earlier and first.tensors is not None:
                self.cases.earlier.remember(recipe, first.tensors)
            can_shrink = cause["check"] not in ("timeout", "graph_replay", "graph_lifetime")
            if self._options.shrink and can_shrink and HUGE not in recipe.attributes:
                smallest = smallest_like(first, cause["check"], self.cases.supervisor, self._subject)
        return failure_of(report, failed, first, smallest, self._subject, self._needed())
