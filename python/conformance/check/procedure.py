"""The steps of one check, in their order."""

from __future__ import annotations

import contextlib
import importlib.util
from collections.abc import Mapping
from dataclasses import replace
from types import CodeType
from typing import Any

import torch

from conformance.cases.plan import Plan
from conformance.cases.recipe import (
    AGAIN,
    ASKS_FOR_GRADIENTS,
    BACKWARD,
    EXAMPLE,
    FORWARD,
    HUGE,
    IN_THE_CALLER,
    PASSED,
    REFUSED,
    Recipe,
)
from conformance.cases.size_plan import SMALLER
from conformance.check import journal, verdict, workers
from conformance.check.affordability import TooMuchWorkError
from conformance.check.domain import domain_of
from conformance.check.earlier_failures import EarlierFailure
from conformance.check.failure import failure_of, with_one_declaration_of_axes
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
_MOST_FAILURES_ALIKE = 3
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
        # What was not tried, beside what the survey says.
        self._gaps: list[str] = []
        self.has_used_triton = False

    def _new_supervisor(self, watches_for_gpu: bool) -> Supervisor:
        """Its workers get the job as it is now."""
        source: workers.Workers = (
            workers.LongLived(self._subject, self._backend)
            if self._is_sent
            else workers.Forks(self._subject, self._backend, watches_for_gpu)
        )
        return Supervisor(self._subject, source, self._progress)

    def to_its_end(self, watches_for_gpu: bool = False) -> tuple[Report, list[str]]:
        subject, record, options = self._subject, self._record, self._options
        record.begin([])
        with contextlib.ExitStack() as supervision:
            self._supervisor = supervision.enter_context(self._new_supervisor(watches_for_gpu))
            if options.cases:
                self._run_stored_cases()
            else:
                self._run_made_cases(FORWARD)
                if not self._why_stopped and options.backward is None and self._finds_gradients():
                    supervision.close()
                    self._supervisor = supervision.enter_context(self._new_supervisor(watches_for_gpu))
                    self._run_made_cases(BACKWARD)
                elif options.backward:
                    self._run_made_cases(BACKWARD)
                # Last, since a replay may leave a kernel's own state out of step.
                if options.graphs and self._backend == "cuda":
                    self._run([replace(own, in_graph=True) for own in self._examples_that_passed()])
            verdict.settle_refusals(record.ended)
            for outcome in record.ended.values():
                apply_waivers(outcome, options.waive)
            if self._is_sent and not options.cases and (self._backend == "cpu" or subject.gpu.type == "cuda"):
                self._call_in_this_process()
            verdict.list_what_was_left_out(record.ended, record.run.get("hardware", ""))
            if any(outcome.failed_checks for outcome in record.ended.values()):
                raise self._failure()
        return self._pass()

    def _pass(self) -> tuple[Report, list[str]]:
        """Raises CheckError."""
        subject, ended, options = self._subject, self._record.ended, self._options
        if self._obstacle:
            raise CheckError(self._obstacle)
        verdict.refuse_an_empty_pass(ended, subject, self._backend)
        if self._backend != "cpu":
            verdict.refuse_an_unlaunched_kernel(ended, subject)
        if self._earlier:
            self._earlier.forget()
        domain = "only the given cases" if options.cases else domain_of(ended, subject, self._gaps)
        self._record.run["domains"] = {FORWARD: domain}
        notes = [*verdict.notes_on_a_pass(ended, subject, self._backend)]
        return self._record.completed(""), [*notes, *notes_on_waivers(ended.values(), options.waive)]

    def _examples_that_passed(self) -> list[Recipe]:
        ended = self._record.ended.items()
        return [
            own
            for own, outcome in ended
            if own.is_example and not own.suffix and verdict.status_of(outcome) == PASSED
        ]

    def _run_stored_cases(self) -> None:
        in_graph = self._options.graphs and self._backend == "cuda"
        recipes = [
            Recipe(
                case["id"].partition("/")[2],
                case["op"],
                None,
                stored=(file, number),
                in_graph=in_graph,
                attributes=case["attributes"],
            )
            for file in self._options.cases
            for number, case in enumerate(self._supervisor.ask("stored_cases", file))
        ]
        if strange := [recipe.op for recipe in recipes if recipe.op not in self._subject.job.kernels]:
            raise CheckError(f"cases has one for the operator {strange[0]}, which is not kernel")
        self._run(recipes[:1])
        self._run(recipes[1:])

    def _run_made_cases(self, op: str) -> None:
        # Each of these runs alone: it compiles the kernel for all workers, and may make the rest needless.
        if again := self._earlier and self._earlier.of(op):
            self._run([again])
        example = Recipe(EXAMPLE, op)
        if op == FORWARD or self._subject.can_afford_gradients_of_example():
            self._run([example])
        else:
            self._gaps.append("gradients at the example's size")
        outcomes, trials = self._record.outcomes, dict[Recipe, Outcome]()

        def status_of(recipe: Recipe) -> str:
            return verdict.status_of(trials.get(recipe) or outcomes.get(recipe))

        def offered(recipe: Recipe) -> dict[str, int]:
            outcome = outcomes.get(recipe)
            return outcome.tuning.offered if outcome else {}

        scope = self._subject.scope_of(op, self._backend)
        plan = Plan(self._subject.survey, scope, status_of, offered, example)
        for recipes in plan.rounds() if not self._why_stopped else ():
            trials |= self._supervisor.check_all([own for own in recipes if own.is_trial])
            ways = [
                own.change.subject
                for own in recipes
                if own.change and own.is_trial and status_of(own) != PASSED
            ]
            self._gaps += [f"past 2^31 by {own.partition(' by ')[2]} (it needs a GPU)" for own in ways]
            self._run([own for own in recipes if not own.is_trial])
            if any(map(self._has_no_excuse, self._record.ended.values())):
                self._why_stopped = self._why_stopped or "earlier cases have failed"
            if self._why_stopped:
                return

    def _finds_gradients(self) -> bool:
        """If the kernel has any, adds its backward pass to the job."""
        subject, job = self._subject, self._subject.job
        if (
            not (subject.may_have_gradients and job.differentiable.wanted)
            or job.kernels[FORWARD].takes_outputs
        ):
            return False
        passed = [own for own, outcome in self._record.ended.items() if verdict.status_of(outcome) == PASSED]
        sizes = next((own.sizes for own in passed if own.name == SMALLER), {})
        trial = self._supervisor.check(
            Recipe("gradients", sizes=sizes, attributes={ASKS_FOR_GRADIENTS: ""}, is_trial=True)
        )
        # If the trial has crashed, so will the first real case.
        parts = trial.gradients or job.differentiable
        if not parts.wanted:
            self._gaps.append("gradients (it has none)")
            return False
        try:
            subject.add_backward(parts)
        except (DefinitionError, TooMuchWorkError) as error:
            self._gaps.append(f"gradients ({str(error).splitlines()[0] if str(error) else 'too much work'})")
            return False
        return True

    def _run(self, recipes: list[Recipe]) -> None:
        self._record.plan(recipes)
        for recipe, outcome in self._supervisor.check_all(recipes) if not self._why_stopped else ():
            self._accept(recipe, outcome)

    @staticmethod
    def _has_no_excuse(outcome: Outcome) -> bool:
        """An allowance is advised only if it excuses every case, so all are run while one might."""
        return bool(outcome.failed_checks) and not outcome.needed

    def _accept(self, recipe: Recipe, outcome: Outcome) -> None:
        record = self._record
        self.has_used_triton |= outcome.uses_triton
        record.describe(self._options, self._supervisor.run)
        if outcome.result is not None and (obstacle := verdict.obstacle_of(outcome)):
            # A huge case may not fit, which the domain then says.
            if HUGE not in recipe.attributes or recipe.stored:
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
            self._supervisor.cancel(lambda _: True)
        elif recipe.change and self._has_no_excuse(outcome):
            alike = [own for other, own in record.ended.items() if recipe.change.is_like(other.change)]
            if sum(map(self._has_no_excuse, alike)) >= _MOST_FAILURES_ALIKE:
                self._supervisor.cancel(
                    lambda other: recipe.change is not None and recipe.change.is_like(other.change)
                )

    def _reason_to_stop(self, recipe: Recipe, outcome: Outcome) -> str:
        failed = {check["name"] for check in outcome.failed_checks}
        if self._obstacle:
            return "an earlier case could not be run here"
        if (
            recipe.is_example
            and outcome.result
            and outcome.result["status"] == "skip"
            and recipe.op == FORWARD
        ):
            return "the example did not run"
        if failed and recipe.suffix == AGAIN:
            return "the case that failed last time has failed again"
        if recipe.is_example and self._has_no_excuse(outcome):
            return "the example itself fails"
        if "timeout" in failed:
            return "an earlier case hung"
        if failed and self._supervisor.losses >= (1 if self._is_sent else _MOST_DEADLY_CASES):
            return "earlier cases ended their workers"
        return ""

    def _call_in_this_process(self) -> None:
        ended = self._record.ended
        has_failed = any(outcome.failed_checks for outcome in ended.values())
        device = torch.device("cpu") if self._backend == "cpu" else self._subject.gpu
        for example, outcome in ended.items():
            failed = {check["name"] for check in outcome.failed_checks}
            is_open = bool(failed) and failed <= _HARMLESS if has_failed else not self._why_stopped
            if (
                not example.is_example
                or example.suffix
                or example.in_graph
                or not is_open
                or verdict.status_of(outcome) == REFUSED
            ):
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
        tensors, outcome = self._supervisor.ask("tensors", recipe), ended[recipe]
        recipe, *failed = with_one_declaration_of_axes([recipe, *failed], self._variations.axes)
        first = smallest = Example(recipe, tensors, outcome)
        if recipe.suffix != IN_THE_CALLER:
            if self._earlier and first.tensors is not None:
                self._earlier.remember(recipe, first.tensors)
            can_shrink = cause["check"] not in ("timeout", "graph_replay", "graph_lifetime")
            if self._options.shrink and can_shrink and HUGE not in recipe.attributes:
                smallest = smallest_like(first, cause["check"], self._supervisor, self._subject)
        return failure_of(report, failed, first, smallest, self._subject.reach, self._needed())
