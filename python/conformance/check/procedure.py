"""The steps of one check, in their order."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping
from dataclasses import replace
from types import CodeType
from typing import Any

import torch

from conformance.cases.recipe import AGAIN, EXAMPLE, IN_THE_CALLER, Recipe
from conformance.check import journal, verdict, workers
from conformance.check.earlier_failures import EarlierFailure
from conformance.check.failure import failure_of
from conformance.check.options import Options
from conformance.check.own_call import judge_own_call
from conformance.check.progress import Progress
from conformance.check.record import Record, Report
from conformance.check.smallest import Example, smallest_like
from conformance.check.subject import Subject
from conformance.check.supervisor import Supervisor, WantsGpuError
from conformance.check.waivers import apply_waivers, notes_on_waivers
from conformance.errors import CheckError, Failure
from conformance.tracing.arguments import DefinitionError
from conformance.tracing.graph import name_of
from conformance.values.advice import fewest_for_all
from conformance.worker.job import Outcome
from conformance.worker.modes import plain_modes

# After so many cases have ended their workers, more would say nothing new.
_MOST_DEADLY_CASES = 3
# A copy that has lost something may fail these alone, and it is then safe to call the original.
_HARMLESS = {"values", "accuracy", "non_finite", "launch"}


def run_check(
    kernel: Any, reference: Any, example: Any, given: Mapping[str, Any], caller: CodeType
) -> tuple[Report, list[str]]:
    """Gives the report, and what to warn of. Whatever happens, a pytest run's report hears of it."""
    entry, record = journal.Entry(), Record()
    entry.record(record.report(False, "its process ended during the check"))
    try:
        try:
            options = Options.of(given)
            with Progress() as progress:
                subject = Subject(kernel, reference, example, options)
                with plain_modes():
                    report, notes = _on_the_right_backend(subject, record, progress, caller)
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


def _on_the_right_backend(
    subject: Subject, record: Record, progress: Progress, caller: CodeType
) -> tuple[Report, list[str]]:
    def on(backend: str) -> _Run:
        return _Run(subject, backend, record, progress, caller)

    backend = subject.job.options.backend
    if subject.device.type == "cuda":
        return on("cuda").to_its_end()
    if backend != "cpu" and subject.reach.cuda_code:
        raise CheckError(
            f"{subject.reach.cuda_code[0]} holds CUDA kernels, which run only on a GPU from Python. Without "
            'one, build them as a plugin for the backend ptx, or pass backend="cpu" to check its CPU code'
        )
    if backend != "auto":
        return on(backend).to_its_end()
    if subject.reach.triton_kernels:
        return on("ptx").to_its_end()
    try:
        return on("cpu").to_its_end(watches_for_gpu=importlib.util.find_spec("triton") is not None)
    except WantsGpuError:
        pass
    # Not every way to a Triton kernel shows in the code.
    run = on("ptx")
    try:
        found = run.to_its_end()
    except (Failure, CheckError):
        if run.has_used_triton:
            raise
    return found if run.has_used_triton else on("cpu").to_its_end()


class _Run:
    """A check on one backend."""

    def __init__(
        self, subject: Subject, backend: str, record: Record, progress: Progress, caller: CodeType
    ) -> None:
        self._subject, self._backend, self._record, self._progress = subject, backend, record, progress
        self._options, self._variations = subject.job.options, subject.job.variations
        self._earlier = None if self._options.cases else EarlierFailure(subject, caller)
        self._is_sent = not workers.can_fork()
        self._obstacle = ""
        self._why_stopped = ""
        self.has_used_triton = False

    def to_its_end(self, watches_for_gpu: bool = False) -> tuple[Report, list[str]]:
        subject, record = self._subject, self._record
        source: workers.Workers = (
            workers.LongLived(subject, self._backend)
            if self._is_sent
            else workers.Forks(subject, self._backend, watches_for_gpu)
        )
        with Supervisor(subject, source, self._progress) as self._supervisor:
            self._run_cases()
            verdict.settle_refusals(record.ended)
            for outcome in record.ended.values():
                apply_waivers(outcome, self._options.waive)
            if (
                self._is_sent
                and not self._options.cases
                and (self._backend == "cpu" or subject.gpu.type == "cuda")
            ):
                self._call_in_this_process()
            verdict.list_what_was_left_out(
                record.ended, record.run.get("hardware", ""), bool(self._options.axes)
            )
            if any(outcome.failed_checks for outcome in record.ended.values()):
                raise self._failure()
        if self._obstacle:
            raise CheckError(self._obstacle)
        verdict.refuse_an_empty_pass(record.ended, subject, self._backend)
        if self._earlier:
            self._earlier.forget()
        notes = [*verdict.notes_on_a_pass(record.ended, subject, self._backend)]
        return record.completed(""), [*notes, *notes_on_waivers(record.ended.values(), self._options.waive)]

    def _recipes(self) -> list[Recipe]:
        made = [
            replace(recipe, op=op)
            for recipe in self._variations.recipes()
            for op in self._subject.job.kernels
        ]
        stored = [
            Recipe(case["id"].partition("/")[2], case["op"], stored=(file, number))
            for file in self._options.cases
            for number, case in enumerate(self._supervisor.ask("stored_cases", file))
        ]
        if strange := [recipe.op for recipe in stored if recipe.op not in self._subject.job.kernels]:
            raise CheckError(f"cases has one for the operator {strange[0]}, which is not kernel")
        if not self._options.graphs or self._backend != "cuda":
            return stored if self._options.cases else made
        # Last, since a replay may leave a kernel's own state out of step.
        made += [Recipe(EXAMPLE, op, in_graph=True) for op in self._subject.job.kernels]
        return [replace(recipe, in_graph=True) for recipe in stored] if self._options.cases else made

    def _run_cases(self) -> None:
        recipes = self._recipes()
        again = self._earlier.among(recipes) if self._earlier else None
        # Each of these runs alone: it compiles the kernel for all workers, and may make the rest needless.
        first = [recipe for recipe in recipes if recipe.is_example and not recipe.in_graph] or recipes[:1]
        first = [again, *first] if again else first
        rest = [recipe for recipe in recipes if recipe not in first]
        self._record.begin(first + rest)
        for batch in [*([recipe] for recipe in first), rest]:
            for recipe, outcome in self._supervisor.check_all(batch) if not self._why_stopped else ():
                self._accept(recipe, outcome)

    def _accept(self, recipe: Recipe, outcome: Outcome) -> None:
        record = self._record
        self.has_used_triton |= outcome.uses_triton
        record.describe(self._options, self._supervisor.run)
        if outcome.result is not None and (obstacle := verdict.obstacle_of(outcome)):
            self._obstacle = (
                self._obstacle or f"{recipe.id} cannot be run on the backend {self._backend}: {obstacle}"
            )
            outcome.result |= {"status": "skip", "message": obstacle, "checks": []}
        apply_waivers(outcome, self._options.waive)
        dtype = next(
            (name_of(tensor.dtype) for tensor in self._variations.layouts.example.values()), "float32"
        )
        record.add(recipe, outcome, self._variations.axes, dtype)
        self._progress.text = f"{len(record.ended)} of {len(record.outcomes)} cases"
        self._why_stopped = self._why_stopped or self._reason_to_stop(recipe, outcome)
        if self._why_stopped:
            self._supervisor.cancel()

    def _reason_to_stop(self, recipe: Recipe, outcome: Outcome) -> str:
        failed = {check["name"] for check in outcome.failed_checks}
        if self._obstacle:
            return "an earlier case could not be run here"
        if recipe.is_example and outcome.result and outcome.result["status"] == "skip":
            return "the example did not run"
        if failed and recipe.suffix == AGAIN:
            return "the case that failed last time has failed again"
        # An allowance is advised only if it excuses every case.
        if failed and recipe.is_example and not outcome.needed:
            return "the example itself fails"
        if "timeout" in failed:
            return "an earlier case hung"
        if self._supervisor.losses >= (1 if self._is_sent else _MOST_DEADLY_CASES):
            return "earlier cases ended their workers"
        return ""

    def _call_in_this_process(self) -> None:
        ended = self._record.ended
        has_failed = any(outcome.failed_checks for outcome in ended.values())
        device = torch.device("cpu") if self._backend == "cpu" else self._subject.gpu
        for example, outcome in ended.items():
            failed = {check["name"] for check in outcome.failed_checks}
            is_open = bool(failed) and failed <= _HARMLESS if has_failed else not self._why_stopped
            if not example.is_example or example.suffix or example.in_graph or not is_open:
                continue
            recipe, own = judge_own_call(self._subject, self._supervisor, example.op, device)
            if not has_failed:
                self._accept(recipe, own)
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
        report = self._record.completed(f"it was not run, since {self._why_stopped}")
        cause = report["causes"][0]
        recipe, outcome = next(item for item in self._record.ended.items() if item[0].id == cause["example"])
        self._progress.text = "shrinking a failure"
        first = smallest = Example(recipe, self._supervisor.ask("tensors", recipe), outcome)
        if recipe.suffix != IN_THE_CALLER:
            if self._earlier and first.tensors is not None:
                self._earlier.remember(recipe, first.tensors)
            if self._options.shrink and cause["check"] not in ("timeout", "graph_replay", "graph_lifetime"):
                smallest = smallest_like(first, cause["check"], self._supervisor, self._variations)
        return failure_of(report, first, smallest, self._subject.reach, self._needed())
