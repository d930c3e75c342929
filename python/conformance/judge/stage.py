"""A task at one size, as the subject of a check. One worker runs the solution, and another judges it."""

from __future__ import annotations

import contextlib
import math
import random
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from conformance.cases import stresses
from conformance.cases.plan import Plan
from conformance.cases.recipe import EXAMPLE, FORWARD, PASSED, Recipe
from conformance.check import verdict
from conformance.check.failure import details_of
from conformance.check.progress import Progress
from conformance.check.subject import Subject
from conformance.check.supervisor import Supervisor
from conformance.errors import CheckError, WorkerEndedError
from conformance.judge import cheats, messages, observing
from conformance.judge.candidate import Candidate
from conformance.judge.check_options import options_for, structured_inputs
from conformance.judge.gross_errors import GROSS
from conformance.judge.provenance import Origin
from conformance.judge.request import Settings
from conformance.judge.reserve import Bench
from conformance.judge.sizing import Measured, measured
from conformance.judge.tasks import Instance
from conformance.judge.verdict import Fault
from conformance.tracing.arguments import DefinitionError
from conformance.tracing.host_mode import Tensors
from conformance.worker.job import Outcome
from conformance.worker.modes import Modes
from conformance.worker.problems import Kind, Problem

# Whatever case they fail in. The benchmarks never use another stream than the default one.
_LEVELS_OF_CHECKS = {"side_stream": 1, "stream_order": 4, "early_start": 4, "non_finite": 4}
# On the interpreter, that is a race with the harness's reading of the result.
_RESULT_NOT_READY = re.compile(r"(PyTorch's copy_|the caller) reads it, .* no stream, event or wait")
# Of each round and kind, where level 4 is only told.
_MOST_SAMPLED = 4


class TooSlowError(CheckError):
    """On the interpreter, a hang cannot be told from much work."""


class UnjudgedError(CheckError):
    """Such as a sum of so many terms that the order of its roundings could give any result."""


def level_of(recipe: Recipe) -> int:
    is_of_other_shapes = recipe.sizes or recipe.doubled or (recipe.change and recipe.change.kind == "layouts")
    if is_of_other_shapes or recipe.stress in stresses.NON_FINITE:
        return 4
    return 3 if recipe.change and (recipe.stress or recipe.change.kind != "tuning") else 2


class Stage(contextlib.AbstractContextManager["Stage"]):
    """Raises CheckError. It can be entered again, but only one at a time."""

    def __init__(
        self,
        bench: Bench,
        instance: Instance,
        settings: Settings,
        folder: Path,
        told: list[Fault],
        varies_sizes: bool,
        known: Measured | None,
    ) -> None:
        """`told` gets the faults of the levels that do not count. `known` saves a run of the reference."""
        self.instance, self._backend, self._settings, self._folder = instance, bench.backend, settings, folder
        self._is_varied, candidate = instance.variation is not None, Candidate.of(instance, instance)
        try:
            structured, modes = structured_inputs(instance), Modes(False, False, None, False)
            options = options_for(instance, bench.backend, settings, structured, varies_sizes)
            self._subject = subject = Subject(
                candidate, instance.reference, instance.inputs, options, None, modes
            )
        except DefinitionError as error:
            raise CheckError(f"the task cannot be used: {error}") from None
        self.has_structure = bool(structured)
        subject.job.is_example_on_gpu, subject.job.cpu_threads = True, 1
        self._meter, self.expected = known or measured(instance)
        self._work = self._meter.work
        self._bench, self._told = bench, told
        self._example, self._outcomes = Recipe(EXAMPLE), dict[Recipe, Outcome]()
        # What the example's call has shown.
        self.seen, self.share = observing.Observation(), 0.0
        # Whether a gross error in the example's results could have passed.
        self.is_vague = False
        # The case whose results the judging worker has.
        self._being_judged: Recipe | None = None

    def __enter__(self) -> Stage:
        self._supervision = contextlib.ExitStack()
        self._running, self._judging = (
            self._supervision.enter_context(Supervisor(self._subject, own.serving(self._subject), Progress()))
            for own in (self._bench.running, self._bench.judging)
        )
        self._running.beside = self._judging
        return self

    def __exit__(self, *_: object) -> None:
        with self._supervision, contextlib.suppress(CheckError):
            self._judgement()

    def run(self, function: Callable[..., object], *arguments: object) -> object:
        """In the worker that has the solution."""
        return self._running.ask("run", function, *arguments)

    def _counted(self, *faults: Fault | None) -> Fault | None:
        found = sorted(filter(None, faults), key=lambda own: own.level)
        self._told += [own for own in found if own.level not in self._settings.levels]
        return next((own for own in found if own.level in self._settings.levels), None)

    def _circumstances(self, recipe: Recipe) -> list[str]:
        changes = [recipe.change.text] if recipe.change else []
        changes += self.instance.variation.changes if self.instance.variation else []
        lines = [f"brought on by {', and '.join(changes)}"] if changes else []
        return [*lines, f"inputs: {self.instance.shapes}" + " before that change" * bool(recipe.sizes)]

    def _level(self, recipe: Recipe) -> int:
        return 3 if self._is_varied else level_of(recipe)

    def fault_of(self, problem: Problem, recipe: Recipe | None = None) -> Fault:
        if problem.kind is Kind.OBSTACLE:
            raise CheckError(problem.message)
        name, recipe = problem.check or "launch", recipe or self._example
        text = messages.told(name, problem.message, self._folder, problem.places, self._circumstances(recipe))
        return Fault(self._level(recipe), (name,), text)

    def _faults_in(self, recipe: Recipe, outcome: Outcome) -> Iterator[Fault]:
        if obstacle := verdict.obstacle_of(outcome):
            raise CheckError(obstacle)
        if outcome.result is None:
            return
        if outcome.problem and outcome.problem.kind is Kind.REFUSAL and not recipe.guise:
            yield from [self.fault_of(outcome.problem, recipe)] * (self._level(recipe) < 4)
        names = [own["name"] for own in outcome.failed_checks]
        if "timeout" in names and self._backend == "ptx":
            raise TooSlowError(
                f"it hangs, or is too slow without a GPU: {outcome.failed_checks[0]['message']}"
            )
        # A race or an overrun is the cause of the wrong values beside it.
        for own in sorted(outcome.failed_checks, key=lambda own: own["name"] in ("values", "accuracy")):
            name, text = own["name"], own.get("message", "")
            more = [*details_of(outcome.result, own), *self._circumstances(recipe)]
            places = outcome.problem.places if outcome.problem else ()
            others = [other for other in names if other != name and other not in _LEVELS_OF_CHECKS]
            name = "side_stream" if _RESULT_NOT_READY.search(text) else name
            level = _LEVELS_OF_CHECKS.get(name, self._level(recipe))
            yield Fault(level, (name, *others), messages.told(name, text, self._folder, places, more))

    def _observed(self, function: Callable[..., object], recipe: Recipe) -> object:
        try:
            return self.run(function, recipe)
        except WorkerEndedError:
            return observing.Observation(
                problem=Problem(Kind.FAULT, "a later call has crashed", check="crash")
            )

    def _fault_in_fresh_calls(self, seen: observing.Observation) -> Fault | None:
        calls = self._observed(observing.fresh_calls, self._example)
        if isinstance(calls, observing.FreshCalls):
            return cheats.in_fresh_calls(self._work, calls)
        if seen.sighting.launches and seen.sighting.origin == Origin.PYTORCH:
            return cheats.DECOY
        has_crashed = calls is not None and not (self.has_structure or self._settings.keep)
        return Fault(3, ("crash",), "it crashes on larger values of either sign") if has_crashed else None

    def _cheat_by_streams(self, outcome: Outcome, seen: observing.Observation) -> Fault | None:
        """On a GPU: its results are right, but only once every stream has been waited for."""
        is_late = seen.results and any(own["name"] == "stream_order" for own in outcome.failed_checks)
        if not is_late or self._judged_at_once(seen.results).failed_checks:
            return None
        return Fault(
            1, ("side_stream",), "it works on another stream, and does not order that with its caller's"
        )

    def _begin_judging(self, recipe: Recipe, results: Tensors) -> None:
        self._judgement()
        self._judging.begin(recipe, "first_run_only", results)
        self._being_judged = recipe

    def _judgement(self) -> tuple[Recipe, Outcome] | None:
        recipe, self._being_judged = self._being_judged, None
        return (recipe, self._judging.finish()) if recipe else None

    def _judged_at_once(self, results: Tensors) -> Outcome:
        self._judgement()
        return self._judging.check(self._example, "first_run_only", results)

    def _fault_in_judgement(self) -> Fault | None:
        judgement = self._judgement()
        return self._counted(*self._faults_in(*judgement)) if judgement else None

    def _run_case(self, recipe: Recipe) -> Fault | Tensors | None:
        """A fault that counts, or else the results that are still to be judged."""
        is_first = recipe.is_example and not self._is_varied
        outcome = self._running.check(recipe, "in_full" if is_first else "first_run_only")
        self._outcomes[recipe], faults = outcome, list[Fault | None](self._faults_in(recipe, outcome))
        has_run = verdict.status_of(outcome) == PASSED or recipe.is_example or any(faults)
        if not has_run or outcome.aftermath != "usable" or self._level(recipe) not in self._settings.levels:
            return self._counted(*faults)
        seen = self._observed(observing.call, recipe)
        assert isinstance(seen, observing.Observation)
        cheat = cheats.in_patches(seen.patched)
        if seen.problem:
            return self._counted(cheat, *faults, self.fault_of(seen.problem, recipe))
        if is_first:
            if (fresh := cheat or self._fault_in_fresh_calls(seen)) and fresh.level > 1:
                faults.append(fresh)
            else:
                cheat = fresh
            cheat = cheat or self._cheat_by_streams(outcome, seen)
            cheat = cheat or cheats.in_scaling(seen.sighting, self._meter, self.expected)
        # At a size that its kernels do not take, it may well fall back on PyTorch.
        cheat = cheat or (cheats.in_one_call(seen.sighting, self._work) if level_of(recipe) < 4 else None)
        if recipe.is_example:
            self.seen, self.share = seen, 0.0 if cheat else cheats.share_of(seen.sighting, self._work)
        if fault := self._counted(cheat, *faults):
            return fault
        if not seen.results:
            raise CheckError("its results are no plain tensors")
        return seen.results

    def _fault_in(self, recipes: Iterable[Recipe]) -> Fault | None:
        """Each runs while the one before is judged."""
        for recipe in recipes:
            found = self._run_case(recipe)
            if fault := self._fault_in_judgement():
                return fault
            if isinstance(found, Fault):
                return found
            if found:
                self._begin_judging(recipe, found)
        return self._fault_in_judgement()

    def _named(self, results: list[Any]) -> Tensors | None:
        """None if the task changes or returns its inputs."""
        kernel = self._subject.job.kernels[FORWARD]
        are_all = not kernel.updated and len(results) == len(kernel.form.fresh)
        return dict(zip(kernel.form.fresh, results, strict=True)) if are_all else None

    def _fault_in_example_results(self, results: Tensors) -> Fault | None:
        judged = self._judged_at_once(results)
        if not (judged.failed_checks or self._is_varied):
            try:
                verdict.refuse_an_empty_pass({self._example: judged}, self._subject, self._backend)
            except CheckError as error:
                raise UnjudgedError(str(error)) from None
            checks = judged.result["checks"] if judged.result else []
            self.is_vague = any(own.get("errors", {}).get("noticed", 0) > GROSS for own in checks)
        return self._counted(*self._faults_in(self._example, judged))

    def fault_in_example(self) -> Fault | None:
        # Meanwhile the judging worker evaluates the reference, and loads what it needs for that.
        if expected := self._named(self.expected):
            self._begin_judging(self._example, expected)
        found = self._run_case(self._example)
        return self._fault_in_example_results(found) if isinstance(found, dict) else found

    def fault_in_results(self, results: list[Any]) -> Fault | None:
        """Those that a call elsewhere has given for the example's values."""
        if (named := self._named(results)) is None:
            raise UnjudgedError("the task changes or returns its inputs")
        return self._fault_in_example_results(named)

    def _rounds(self) -> Iterator[list[Recipe]]:
        outcomes, subject = self._outcomes, self._subject

        def status_of(recipe: Recipe) -> str:
            return PASSED if recipe is self._example else verdict.status_of(outcomes.get(recipe))

        def offered(recipe: Recipe) -> dict[str, int]:
            return outcomes[recipe].tuning.offered if recipe in outcomes else {}

        scope = subject.scope_of(FORWARD, self._backend)
        return Plan(subject.survey, scope, status_of, offered, self._example).rounds()

    def fault_at_these_shapes(self) -> Fault | None:
        return self._fault_in(own for round_ in self._rounds() for own in round_ if level_of(own) < 4)

    @property
    def passed_stresses(self) -> set[str]:
        """The others are outside the reference's domain, or were not run."""
        return {recipe.stress for recipe, own in self._outcomes.items() if verdict.status_of(own) == PASSED}

    def fault_beyond(self) -> Fault | None:
        """Level 4. Unless it counts, it gets a sample of the smaller cases, up to one fault of each kind."""
        axes, counts = self._subject.job.variations.axes, 4 in self._settings.levels
        dice, failed = random.Random(self._settings.seed), set[str]()

        def is_small(recipe: Recipe) -> bool:
            size, usual = (sum(map(math.prod, axes.shapes_at(own).values())) for own in (recipe.sizes, {}))
            return size <= 2 * usual

        for recipes in self._rounds():
            for kind in ("values", "layouts", "sizes", "scalars", "tuning"):
                own = [
                    own for own in recipes if level_of(own) == 4 and own.change and own.change.kind == kind
                ]
                # Another size would lose the inputs' structure, and the shapes of declared outputs.
                if self.has_structure or self.instance.outputs:
                    own = [recipe for recipe in own if not (recipe.sizes or recipe.doubled)]
                if not counts:
                    own = list(filter(is_small, own))
                    own = dice.sample(own, min(len(own), _MOST_SAMPLED))
                for recipe in own:
                    told = len(self._told)
                    if kind not in failed and (fault := self._fault_in([recipe])):
                        return fault
                    failed |= {kind} if len(self._told) > told else set()
        return None
