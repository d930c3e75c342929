"""Finds the allowances that a result needs."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any

from conformance.values.allowances import ALL, REARRANGED, TF32, Allowances, grades
from conformance.values.verdict import Results, Terms, Verdict, have_right_values
from conformance.values.yardstick import FloatYardstick

# A result that is further off is no good to anyone, whatever may explain it.
_LARGEST_EXCUSED = 0.1
# With fewer runs, a grade may seem not to be met.
_RUNS_FOR_A_TIGHTER_GRADE, _RUNS_FOR_ADVICE = 6, 16


def tightest_grade_met(results: Results, terms: Terms, verdicts: dict[str, Verdict]) -> str | None:
    """For results that have passed."""
    all_errors = [own.checks[0]["errors"] for own in verdicts.values()]
    if all(own["correctly_rounded"] == own["elements"] for own in all_errors):
        return next(iter(grades()))
    is_cheap = results.is_small or not any(own.used_yardstick for own in verdicts.values())
    brief = replace(terms, is_deep=False, checks_non_finite=False, most_runs=_RUNS_FOR_A_TIGHTER_GRADE)
    for grade, allowed in grades().items():
        if allowed >= terms.allowed or (
            is_cheap and have_right_values(results.verdicts(replace(brief, allowed=allowed)))
        ):
            return grade
    return None


def needed_allowances(results: Results, terms: Terms, failed: dict[str, Verdict]) -> list[Allowances]:
    """The smallest sets of further ones under which results that have failed are good."""

    def suffice(more: Allowances) -> bool:
        loose = replace(brief, allowed=terms.allowed | more)
        return have_right_values(results.verdicts(loose)) and all(
            _is_explained(results, name, own, terms, loose.allowed) for name, own in wrong.items()
        )

    brief = replace(terms, is_deep=False, most_runs=_RUNS_FOR_ADVICE)
    wrong = {name: own for name, own in failed.items() if own.failed_checks - {"non_finite"}}
    # Another formula breaks a proof, and leaves the errors as large as they were. Among jumps, a fault
    # would hide behind it.
    may_be_rearranged = not results.evaluations.roles.jumps and all(
        "values" in own.failed_checks and _is_wide_float(results.observed[name])
        for name, own in wrong.items()
    )
    candidates = [own for own in ALL if own not in terms.allowed and (own != REARRANGED or may_be_rearranged)]
    if not have_right_values(results.verdicts(replace(brief, allowed=terms.allowed.union(candidates)))):
        return []
    if singles := list(filter(suffice, (frozenset([own]) for own in candidates))):
        return singles
    needed = frozenset(candidates)
    if not suffice(needed):
        return []
    for own in reversed(candidates):
        needed -= {own} if len(needed) > 2 and suffice(needed - {own}) else set()
    return [needed]


def fewest_for_all(needs: list[list[Allowances]]) -> Allowances:
    """Given what each of some failures needs. Empty if one has no excuse."""
    choices = (frozenset(own) for count in range(len(ALL)) for own in itertools.combinations(ALL, count + 1))
    return next(
        (own for own in choices if all(any(map(own.issuperset, need)) for need in needs)), frozenset()
    )


def _is_wide_float(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() and tensor.itemsize > 1)


def _is_explained(results: Results, name: str, failed: Verdict, terms: Terms, allowed: Allowances) -> bool:
    """Whether the errors are roundings, and not a fault that the allowances only hide."""
    evaluations, observed = results.evaluations, results.observed[name]
    tight, loose = evaluations.measurement(terms.allowed), evaluations.measurement(allowed)
    yardstick, reading = loose.yardsticks[name], loose.reading(name, observed, _RUNS_FOR_ADVICE)
    # Bounds alone may have passed it, or it may only have gone unjudged.
    if reading.fails or yardstick.screen.is_open.view(-1)[failed.wrong].any():
        return False
    if not isinstance(yardstick, FloatYardstick):
        return bool(yardstick.screen.errors(observed).mean() <= _LARGEST_EXCUSED)
    error, factor = yardstick.error_of(observed)
    if yardstick.is_open.view(-1)[failed.wrong].any() or error > _LARGEST_EXCUSED:
        return False
    if not terms.is_deep:
        return True
    # Roundings scatter. Only TF32's all lean one way, and in cases with few distinct values so may any.
    is_truncation = TF32 in allowed - terms.allowed and -(2.0**-9) < factor < 0
    leans = yardstick.screen.size >= 64 and abs(factor) > 0.7 * error
    if leans and not is_truncation:
        return False
    if "values" in failed.failed_checks:
        return True
    # With no proof to go by, the allowance must make a great difference, and the error must be of its size.
    loose.extend_to(_RUNS_FOR_A_TIGHTER_GRADE)
    before, after = (own.yardsticks[name].reading(observed) for own in (tight, loose))
    usual = yardstick.usual_error
    # A loss that leans as a truncation's does needs no such margin to tell it from chance.
    return (leans or before.excess > 2) and after.excess < 0.75 and usual / 8 < after.error
