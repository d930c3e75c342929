"""Runs the cases of one check, round by round, until all have run or more would say nothing new."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Any

from conformance.cases.plan import Plan
from conformance.cases.recipe import (
    AGAIN,
    ASKS_FOR_GRADIENTS,
    BACKWARD,
    EXAMPLE,
    FORWARD,
    HUGE,
    PASSED,
    Recipe,
)
from conformance.cases.size_plan import SMALLER
from conformance.check import verdict, workers
from conformance.check.affordability import TooMuchWorkError
from conformance.check.earlier_failures import EarlierFailure
from conformance.check.progress import Progress
from conformance.check.record import Record
from conformance.check.subject import Subject
from conformance.check.supervisor import Supervisor
from conformance.check.waivers import apply_waivers
from conformance.errors import CheckError
from conformance.tracing.arguments import DefinitionError
from conformance.tracing.graph import name_of
from conformance.worker.job import Outcome

# Of the cases that end their workers, and of those that fail for one kind of change.
_MOST_DEADLY_CASES = _MOST_FAILURES_ALIKE = 3


class CaseRuns(contextlib.AbstractContextManager["CaseRuns"]):
    """On one backend. Its workers stay until its end."""

    def __init__(
        self,
        subject: Subject,
        backend: str,
        record: Record,
        progress: Progress,
        earlier: EarlierFailure | None,
    ) -> None:
        self._subject, self._backend, self._record, self._progress = subject, backend, record, progress
        self._options, self._variations = subject.job.options, subject.job.variations
        self._supervision, self._watches_for_gpu = contextlib.ExitStack(), False
        self.earlier, self.is_sent = earlier, not workers.can_fork()
        # Why a case could not be run here, and why the later ones were not.
        self.obstacle = self.why_stopped = ""
        # What was not tried, beside what the survey says.
        self.gaps: list[str] = []
        self.has_used_gpu_code = False

    def __exit__(self, *_: object) -> None:
        self._supervision.close()

    def run_all(self, watches_for_gpu: bool) -> None:
        self._watches_for_gpu = watches_for_gpu
        self._record.begin([])
        self._renew_supervisor()
        if self._options.cases:
            self._run_stored_cases()
            return
        self._run_made_cases(FORWARD)
        if not self.why_stopped and (self._options.backward or self._finds_gradients()):
            self._run_made_cases(BACKWARD)
        # Last, since a replay may leave a kernel's own state out of step.
        if self._options.graphs and self._backend == "cuda":
            self._run([replace(own, in_graph=True) for own in self._examples_that_passed()])

    def run_alone(self, recipes: list[Recipe]) -> None:
        self._record.begin([])
        self._renew_supervisor()
        self._run(recipes)

    def _renew_supervisor(self) -> None:
        """Its workers get the job as it is now."""
        self._supervision.close()
        source: workers.Workers = (
            workers.LongLived(self._subject, self._backend)
            if self.is_sent
            else workers.Forks(self._subject, self._backend, self._watches_for_gpu)
        )
        self.supervisor: Supervisor = self._supervision.enter_context(
            Supervisor(self._subject, source, self._progress)
        )

    def _examples_that_passed(self) -> list[Recipe]:
        ended = self._record.ended.items()
        return [
            own
            for own, outcome in ended
            if own.is_example and not own.suffix and verdict.status_of(outcome) == PASSED
        ]

    def _cases_in(self, file: str) -> Any:
        """A backward pass is unknown until it has been looked for."""
        try:
            cases = self.supervisor.ask("stored_cases", file)
            # A worker that has stayed knows that of an earlier check.
            if BACKWARD in self._subject.job.kernels or all(own["op"] != BACKWARD for own in cases):
                return cases
        except CheckError as error:
            if f'"{BACKWARD}"' not in str(error):
                raise
        self._renew_supervisor()
        self._finds_gradients()
        return self.supervisor.ask("stored_cases", file)

    def _run_stored_cases(self) -> None:
        in_graph = self._options.graphs and self._backend == "cuda"
        recipes = [
            Recipe(
                case["id"].partition("/")[2],
                case["op"],
                stored=(file, number),
                in_graph=in_graph,
                attributes=case["attributes"],
            )
            for file in self._options.cases
            for number, case in enumerate(self._cases_in(file))
        ]
        if strange := [recipe.op for recipe in recipes if recipe.op not in self._subject.job.kernels]:
            raise CheckError(f"cases has one for the operator {strange[0]}, which is not kernel")
        self._run(recipes[:1])
        self._run(recipes[1:])

    def _run_made_cases(self, op: str) -> None:
        # Each of these runs alone: it compiles the kernel for all workers, and may make the rest needless.
        if again := self.earlier and self.earlier.of(op):
            self._run([again])
        example = Recipe(EXAMPLE, op)
        if op == FORWARD or self._subject.can_afford_gradients_of_example():
            self._run([example])
        else:
            self.gaps.append("gradients at the example's size")
        outcomes, trials = self._record.outcomes, dict[Recipe, Outcome]()

        def status_of(recipe: Recipe) -> str:
            return verdict.status_of(trials.get(recipe) or outcomes.get(recipe))

        def offered(recipe: Recipe) -> dict[str, int]:
            outcome = trials.get(recipe) or outcomes.get(recipe)
            return outcome.tuning.offered if outcome else {}

        scope = self._subject.scope_of(op, self._backend)
        plan = Plan(self._subject.survey, scope, status_of, offered, example)
        for recipes in plan.rounds() if not self.why_stopped else ():
            trials |= self.supervisor.check_all([own for own in recipes if own.is_trial])
            ways = [
                own.change.subject
                for own in recipes
                if own.change and own.is_trial and status_of(own) != PASSED
            ]
            self.gaps += [
                f"{'gradients ' * (op == BACKWARD)}past 2^31 by {own.partition(' by ')[2]} (it needs a GPU)"
                for own in ways
            ]
            self._run([own for own in recipes if not own.is_trial])
            if any(map(self._has_no_excuse, self._record.ended.values())):
                self.why_stopped = self.why_stopped or "earlier cases have failed"
            if self.why_stopped:
                return

    def _finds_gradients(self) -> bool:
        """If the kernel has any, adds its backward pass to the job."""
        subject, job = self._subject, self._subject.job
        if self._options.backward is False or not (job.differentiable.wanted or subject.updates_floats):
            return False
        if not subject.may_have_gradients or job.kernels[FORWARD].takes_outputs:
            self.gaps.append(
                f"gradients ({'it has none' if subject.may_have_gradients else 'under no_grad'})"
            )
            return False
        passed = [own for own, outcome in self._record.ended.items() if verdict.status_of(outcome) == PASSED]
        sizes = next((own.sizes for own in passed if own.name == SMALLER), {})
        trial = self.supervisor.check(
            Recipe("gradients", sizes=sizes, attributes={ASKS_FOR_GRADIENTS: ""}, is_trial=True)
        )
        # If the trial has faulted, so will the first real case.
        is_sound = trial.aftermath == "usable" and not trial.failed_checks
        parts = trial.gradients if is_sound and trial.gradients else job.differentiable
        if not parts.wanted:
            self.gaps.append(f"gradients ({parts.why_none})")
            return False
        try:
            subject.add_backward(parts)
        except (DefinitionError, TooMuchWorkError) as error:
            self.gaps.append(f"gradients ({str(error).splitlines()[0] if str(error) else 'too much work'})")
            return False
        self._renew_supervisor()
        return True

    def _run(self, recipes: list[Recipe]) -> None:
        self._record.plan(recipes)
        for recipe, outcome in self.supervisor.check_all(recipes) if not self.why_stopped else ():
            self.accept(recipe, outcome)

    @staticmethod
    def _has_no_excuse(outcome: Outcome) -> bool:
        """An allowance is advised only if it excuses every case, so all are run while one might."""
        return bool(outcome.failed_checks) and not outcome.needed

    def accept(self, recipe: Recipe, outcome: Outcome) -> None:
        record = self._record
        self.has_used_gpu_code |= outcome.uses_triton or outcome.has_launched
        record.describe(self._options, self.supervisor.run)
        if outcome.result is not None and (obstacle := verdict.obstacle_of(outcome)):
            # A huge case may not fit, which the domain then says.
            if HUGE not in recipe.attributes or recipe.stored:
                self.obstacle = (
                    self.obstacle or f"{recipe.id} cannot be run on the backend {self._backend}: {obstacle}"
                )
            outcome.result |= {"status": "skip", "message": obstacle, "checks": []}
        elif recipe.change and recipe.change.is_kernels_own:
            verdict.settle_own_setting(outcome)
        apply_waivers(outcome, self._options.waive)
        dtype = next(
            (name_of(tensor.dtype) for tensor in self._variations.layouts.example.values()), "float32"
        )
        record.add(recipe, outcome, self._variations.axes, dtype)
        self._progress.text = f"{len(record.ended)} of {len(record.outcomes)} cases"
        self.why_stopped = self.why_stopped or self._reason_to_stop(recipe, outcome)
        if self.why_stopped:
            self.supervisor.cancel(lambda _: True)
        elif recipe.change and self._has_no_excuse(outcome):
            alike = [own for other, own in record.ended.items() if recipe.change.is_like(other.change)]
            if sum(map(self._has_no_excuse, alike)) >= _MOST_FAILURES_ALIKE:
                self.supervisor.cancel(
                    lambda other: recipe.change is not None and recipe.change.is_like(other.change)
                )

    def _reason_to_stop(self, recipe: Recipe, outcome: Outcome) -> str:
        failed = {check["name"] for check in outcome.failed_checks}
        if self.obstacle:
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
        if failed and self.supervisor.losses >= (1 if self.is_sent else _MOST_DEADLY_CASES):
            return "earlier cases ended their workers"
        return ""
