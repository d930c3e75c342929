"""Finds the smallest example of a failure."""

from __future__ import annotations

import functools
import time
from dataclasses import dataclass

from conformance.cases.recipe import FORWARD, Recipe
from conformance.cases.shrinking import shrink
from conformance.check.subject import Subject
from conformance.check.supervisor import Supervisor
from conformance.tracing.host_mode import Tensors
from conformance.worker.job import Outcome

_SECONDS = 50
_MOST_BYTES = 256 << 20


@dataclass
class Example:
    """A failing case."""

    recipe: Recipe
    # None for a stored program of several calls.
    tensors: Tensors | None
    outcome: Outcome
    is_shrunk: bool = False


class _OutOfMeansError(Exception):
    pass


def _exception_in(outcome: Outcome) -> str:
    return (
        outcome.problem.message.partition(":")[0] if outcome.problem and outcome.aftermath == "usable" else ""
    )


def smallest_like(example: Example, check: str, supervisor: Supervisor, subject: Subject) -> Example:
    """The example itself, if nothing smaller fails that check in the same way."""
    if example.tensors is None or sum(tensor.nbytes for tensor in example.tensors.values()) > _MOST_BYTES:
        return example
    deadline, best = time.monotonic() + _SECONDS, example
    # The other checks make runs of their own.
    mode = "first_run_only" if check in ("values", "accuracy", "non_finite", "launch", "race") else "in_full"

    def fails(tensors: Tensors) -> bool:
        nonlocal best
        if time.monotonic() > deadline or not supervisor.can_afford_a_loss:
            raise _OutOfMeansError
        recipe = Recipe("shrunk", example.recipe.op, attributes=example.recipe.attributes, tensors=tensors)
        outcome = supervisor.check(recipe, mode)
        names = [own["name"] for own in outcome.failed_checks]
        if "timeout" in names:
            raise _OutOfMeansError
        if check not in names or (
            check == "launch" and _exception_in(outcome) != _exception_in(example.outcome)
        ):
            return False
        best = Example(recipe, tensors, outcome, is_shrunk=True)
        return True

    try:
        completed = functools.partial(
            subject.with_fitting_gradients, example.recipe.op, attributes=example.recipe.attributes
        )
        # Equal values have several right gradients.
        simplifies = example.recipe.op == FORWARD or bool(subject.job.options.backward)
        shrink(
            example.tensors, subject.job.variations, subject.survey.sizes.traits, completed, fails, simplifies
        )
    except _OutOfMeansError:
        return best
    return best
