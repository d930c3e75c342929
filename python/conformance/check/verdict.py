"""Looks at a check's cases together: a pass must have been able to fail, and must say what it left out."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from conformance.cases.gradients import GRADIENT
from conformance.cases.recipe import BACKWARD, FORWARD, PASSED, REFUSED, Recipe
from conformance.check.subject import Subject
from conformance.errors import CheckError
from conformance.worker.job import Outcome
from conformance.worker.problems import Kind, Problem

Outcomes = dict[Recipe, Outcome]

_NEED_A_GPU = ("stream_order", "early_start", "side_stream", "graph_replay", "graph_lifetime")
_OTHER_WORK = {"inputs_unchanged", "results", "repeat", "schedule"}
_NEED_THE_INTERPRETER = ("race", "unwritten", "schedule")


def _result(outcome: Outcome) -> dict[str, Any]:
    assert outcome.result is not None
    return outcome.result


def obstacle_of(outcome: Outcome) -> str:
    """Why the case could not be run here, which says nothing of the kernel."""
    for check in outcome.failed_checks:
        if check["name"] == "interpreter":
            return f"the PTX interpreter cannot run it: {check['message']}"
    is_blocked = outcome.problem is not None and outcome.problem.kind is Kind.OBSTACLE
    # A fault that was seen before it still counts.
    return (
        outcome.problem.message if outcome.problem and is_blocked and len(outcome.failed_checks) == 1 else ""
    )


def settle_refusals(outcomes: Outcomes) -> None:
    """A worker may refuse a call before it, or another, has accepted one like it."""
    accepted = [
        (recipe.op, own.shapes, recipe.guise)
        for recipe, own in outcomes.items()
        if _result(own)["status"] in ("pass", "xfail")
    ]
    for recipe, outcome in outcomes.items():
        is_refused = outcome.problem is not None and outcome.problem.kind is Kind.REFUSAL
        if (
            outcome.problem
            and is_refused
            and not recipe.stored
            and (recipe.op, outcome.shapes, recipe.guise) in accepted
        ):
            result = _result(outcome)
            check = {
                "name": "launch",
                "status": "fail",
                "message": f"the call failed: {outcome.problem.message}",
            }
            result |= {"status": "fail", "message": "", "outside_domain": False, "checks": [check]}


def settle_own_setting(outcome: Outcome) -> None:
    """What the reference ignores may ask for work in place, more results, atomics or less precision."""
    failed = {check["name"] for check in outcome.failed_checks}
    if failed and (outcome.needed or failed <= _OTHER_WORK):
        message = f"the kernel then does other work: {outcome.failed_checks[0].get('message')}"
        _result(outcome).update(status="skip", message=message, checks=[])
        outcome.problem, outcome.needed = Problem(Kind.REFUSAL, message), []
    elif failed:
        checks = _result(outcome)["checks"]
        checks[:] = [own for own in checks if own["name"] not in _OTHER_WORK]


def status_of(outcome: Outcome | None) -> str:
    """For the plan."""
    status = outcome and outcome.result and outcome.result["status"]
    is_refused = status == "skip" and outcome and outcome.problem and outcome.problem.kind is Kind.REFUSAL
    return PASSED if status in ("pass", "xfail") else REFUSED if is_refused else ""


def judged_gradients(outcomes: Outcomes) -> list[str]:
    """The inputs and parameters whose gradients have passed."""
    checks = [
        own
        for recipe, outcome in outcomes.items()
        if recipe.op == BACKWARD
        for own in _result(outcome)["checks"]
    ]
    names = [
        own["tensor"] for own in checks if own["name"] in ("values", "accuracy") and own["status"] == "pass"
    ]
    return [name.removeprefix(GRADIENT) for name in dict.fromkeys(names) if name.startswith(GRADIENT)]


def list_what_was_left_out(outcomes: Outcomes, hardware: str) -> None:
    """With the example, since it is the same for every case."""
    rows = [_result(outcome)["status"] for recipe, outcome in outcomes.items() if recipe.row]
    reasons = dict.fromkeys(_NEED_THE_INTERPRETER, "only the backend ptx sees it")
    reasons |= dict.fromkeys(
        _NEED_A_GPU, "it needs a GPU" if hardware != "gpu" else "no call was captured in a graph"
    )
    layouts = [own for recipe, own in outcomes.items() if recipe.change and recipe.change.kind == "layouts"]
    if PASSED not in map(status_of, layouts):
        reasons["strides"] = (
            "no other layout was accepted" if layouts else "every case has the example's layout"
        )
    reasons["in_place"] = "no output is run in the buffer of an input"
    reasons["row_alone"] = "no row alone was accepted" if rows else "no first axis may vary"
    of_graphs = {
        recipe.op: [check for check in _result(outcome)["checks"] if check["name"].startswith("graph_")]
        for recipe, outcome in outcomes.items()
        if recipe.is_example and recipe.in_graph
    }
    for recipe, outcome in outcomes.items():
        result = _result(outcome)
        if result["status"] not in ("pass", "xfail"):
            continue
        if recipe.row or (recipe.is_example and "pass" in rows and "fail" not in rows):
            result["checks"].append(
                {"name": "row_alone", "status": "pass", "message": "a row alone is within bounds"}
            )
        if (recipe.is_example and not recipe.suffix) or recipe.stored:
            named = {check["name"] for check in result["checks"] + of_graphs.get(recipe.op, [])}
            result["checks"] += [
                {"name": name, "status": "skip", "message": reason}
                for name, reason in reasons.items()
                if name not in named
            ]


def refuse_an_empty_pass(outcomes: Outcomes, subject: Subject, backend: str) -> None:
    """Raises CheckError. Gradients that nobody has asked for may go unjudged: the domain then says so."""
    options = subject.job.options
    outcomes = {
        recipe: own
        for recipe, own in outcomes.items()
        if recipe.op == FORWARD or options.backward or recipe.stored
    }
    for recipe, outcome in outcomes.items():
        if _result(outcome)["status"] == "skip" and recipe.is_example:
            raise CheckError(
                f"{recipe.id} was not checked on the backend {backend}: {_result(outcome).get('message')}"
            )
    checks = [own for outcome in outcomes.values() for own in _result(outcome)["checks"]]
    judging = [own for own in checks if own["name"] in ("values", "accuracy")]
    filled = {own["tensor"] for own in judging if own.get("errors", {}).get("elements")}
    if not filled:
        skipped = next(
            (_result(own).get("message") for own in outcomes.values() if _result(own)["status"] == "skip"), ""
        )
        raise CheckError(
            f"no case ran: {skipped}" if skipped else "every output is empty, so nothing could be judged"
        )
    if unjudged := filled - {own["tensor"] for own in judging if own["status"] == "pass"}:
        raise CheckError(
            f"no case could judge {min(unjudged)}: the reference is not finite or leaves it unwritten"
        )
    for axis in subject.job.variations.axes.sizes if options.axes and not options.cases else ():
        if not any(
            axis in recipe.sizes and recipe.change and recipe.change.subject == axis for recipe in outcomes
        ):
            raise CheckError(f"the reference takes no other size along the axis {axis!r}")


def _reachable_kernel(outcomes: Outcomes, subject: Subject) -> str:
    names = [f"the Triton kernel {kernel.fn.__name__}" for kernel in subject.reach.triton_kernels]
    names += subject.reach.cuda_code + [
        "a Triton kernel" for outcome in outcomes.values() if outcome.uses_triton
    ]
    return names[0] if names else ""


def refuse_an_unlaunched_kernel(outcomes: Outcomes, subject: Subject) -> None:
    """Raises CheckError."""
    if not (kernel := _reachable_kernel(outcomes, subject)):
        return
    # Most cases have the example's shapes, so it is not enough that some other size launches.
    deciding = [own for recipe, own in outcomes.items() if recipe.is_example or recipe.stored]
    if any(own.has_launched for own in deciding):
        return
    if unseen := next((own.launches_unseen for own in deciding if own.launches_unseen), ""):
        raise CheckError(f"it cannot be seen whether {kernel} was launched: {unseen}")
    raise CheckError(
        f"the function can reach {kernel}, but the example launched no kernel of its own, so that was not "
        "checked. Does it fall back to PyTorch for this size, type or device? Give an example that reaches "
        'the kernel, or check the fallback as a function of its own, or with backend="cpu"'
    )


def notes_on_a_pass(outcomes: Outcomes, subject: Subject, backend: str) -> Iterator[str]:
    for op in sorted({op for outcome in outcomes.values() for op in outcome.lacking}):
        yield f"{op} has no rule, so only accuracy has judged what depends on it"
    results = {recipe: _result(outcome) for recipe, outcome in outcomes.items()}
    for recipe, result in results.items():
        if (
            recipe.is_example
            and result.get("weak")
            and (recipe.op == FORWARD or subject.job.options.backward)
        ):
            yield f"{recipe.id} says little: {result['weak']}"
    # The domain tells of what was refused.
    unrefused = [
        own for recipe, own in results.items() if recipe.stored or status_of(outcomes[recipe]) != REFUSED
    ]
    if skipped := [result for result in unrefused if result["status"] == "skip"]:
        yield f"{len(skipped)} cases did not run, such as {skipped[0]['id']}: {skipped[0].get('message')}"
    if backend != "cpu" and _reachable_kernel(outcomes, subject):
        launching = {recipe.op for recipe, outcome in outcomes.items() if outcome.has_launched}
        passed = [
            recipe
            for recipe, result in results.items()
            if result["status"] == "pass" and recipe.op in launching and not recipe.suffix
        ]
        if fell_back := [recipe.id for recipe in passed if not outcomes[recipe].has_launched]:
            yield f"{len(fell_back)} cases passed without a launch of its own, such as {fell_back[0]}"
