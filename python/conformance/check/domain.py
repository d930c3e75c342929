"""Says in one line what a pass covers, and what was not tried."""

from __future__ import annotations

from collections.abc import Iterator

from conformance.cases.huge import BITS
from conformance.cases.recipe import BACKWARD, FORWARD, HUGE, LAYOUT, PASSED, REFUSED, Recipe, listed
from conformance.cases.sizes import multiple_in, takes_only_powers
from conformance.cases.survey import Survey
from conformance.check.subject import Subject
from conformance.check.verdict import Outcomes, judged_gradients, status_of

_NOT_TRIED = "; not tried: "


class _Domain:
    def __init__(self, outcomes: Outcomes, survey: Survey, gaps: list[str]) -> None:
        self._outcomes, self._survey, self.gaps = outcomes, survey, gaps
        self._statuses = {recipe: status_of(own) for recipe, own in outcomes.items()}

    def _of(self, kind: str, status: str, op: str = FORWARD) -> list[Recipe]:
        return [
            recipe
            for recipe, own in self._statuses.items()
            if own == status and recipe.op == op and recipe.change and recipe.change.kind == kind
        ]

    def _subjects(self, kind: str, status: str) -> list[str]:
        return [own.change.subject for own in self._of(kind, status) if own.change]

    def sizes(self) -> Iterator[str]:
        axes = self._survey.variations.axes
        for axis, size in axes.sizes.items():
            passed = {size, *(own.sizes.get(axis, size) for own in self._of("sizes", PASSED))}
            about_it = [
                own for own in self._of("sizes", REFUSED) if own.change and own.change.subject == axis
            ]
            refused = {own.sizes[axis] for own in about_it} - passed
            if len(passed) == 1:
                yield f"{axis} only {size:,}" + " (others refused)" * bool(refused)
                continue
            multiple = max(multiple_in(passed, refused), self._survey.sizes.traits[axis].step)
            kind = f", a multiple of {multiple}" if multiple > 1 and min(passed) > 1 else ""
            kind = ", a power of two" if takes_only_powers(passed, refused) else kind
            yield f"{axis} {min(passed):,} to {max(passed):,}{kind}" + " (others refused)" * bool(refused)
        fixed = [
            f"{name}.shape[{i}]"
            for name, own in axes.names.items()
            for i, axis in enumerate(own)
            if not axis and (name, i) not in axes.roomy
        ]
        if fixed:
            yield f"{listed(fixed, 4) if axes.sizes else 'sizes'} as in the example"

    def layouts(self) -> Iterator[str]:
        def kinds(status: str) -> list[str]:
            recipes = self._of("layouts", status)
            return [
                str(kind) for own in recipes for key, kind in own.attributes.items() if key.endswith(LAYOUT)
            ]

        passed = [own for own in kinds(PASSED) if own not in kinds(REFUSED)]
        is_dense = not self._survey.variations.layouts.views
        text = listed(["dense" if is_dense else "the example's layout", *passed])
        yield text + (" only" if not passed else "") + " (others refused)" * bool(kinds(REFUSED))

    def values(self) -> Iterator[str]:
        changed = [name for own in self._subjects("integers", PASSED) for name in own.split(", ")]
        changed += self._subjects("scalars", PASSED)
        changed += self._subjects("parameters", PASSED)
        refused = [
            own for kind in ("integers", "scalars", "parameters") for own in self._subjects(kind, REFUSED)
        ]
        if changed or refused:
            yield f"other values of {listed(changed + refused)}" + " (some refused)" * bool(refused)
        declared = self._survey.declared
        yield from (f"{name} from {least:g} to {most:g}" for name, (least, most) in declared.ranges.items())

    def configurations(self) -> Iterator[str]:
        """Of all its autotuned kernels together."""
        passed = [own.tuning for recipe, own in self._outcomes.items() if self._statuses[recipe] == PASSED]
        if offered := {label for own in passed for label in own.offered}:
            yield f"{len({label for own in passed for label in own.used})} of {len(offered)} configurations"

    def huge(self, op: str) -> Iterator[str]:
        what = "gradients past" if op == BACKWARD else "past"
        cases = {
            recipe: own
            for recipe, own in self._outcomes.items()
            if recipe.op == op and HUGE in recipe.attributes
        }
        passed = [own.change.subject for own in cases if own.change and self._statuses[own] == PASSED]
        for bits in BITS:
            if ways := [own.partition(" by ")[2] for own in passed if own.startswith(f"2^{bits}")]:
                yield f"{what} 2^{bits} by {listed(ways)}"
        for recipe, own in cases.items():
            if recipe.change and self._statuses[recipe] != PASSED and own.result:
                why = (own.result.get("message", "").strip().splitlines() or [""])[-1]
                self.gaps.append(
                    f"{what} {recipe.change.subject} ({why.removeprefix('NotImplementedError: ')})"
                )
        if not cases:
            self.gaps.append(f"{what} 2^31 (no axis has rows that can be judged alone)")


def domain_of(outcomes: Outcomes, subject: Subject, gaps: list[str]) -> str:
    """`gaps` are further things that were not tried."""
    job, gradients = subject.job, judged_gradients(outcomes)
    domain = _Domain(outcomes, subject.survey, [*subject.survey.gaps, *gaps])
    parts = [*domain.sizes(), *domain.layouts(), *domain.values()]
    parts += [f"gradients of {listed(gradients, 4)}"] if gradients else []
    lacking = [name for name in subject.may_get_gradients if name not in gradients]
    if BACKWARD in job.kernels and lacking:
        domain.gaps.append(f"gradients of {listed(lacking, 4)}")
    floats = [name for name, own in subject.outputs_of_example.items() if "float" in own["dtype"]]
    if BACKWARD in job.kernels and (
        closed := [own for own in floats if own not in (job.differentiable.outputs or floats)]
    ):
        domain.gaps.append(f"gradients through {listed(closed, 4)}")
    skipped = [
        own for own, outcome in outcomes.items() if not status_of(outcome) and HUGE not in own.attributes
    ]
    if unjudged := [own.change.text for own in skipped if own.change]:
        domain.gaps.append(f"{listed(unjudged, 3)} (not judged)")
    parts += domain.configurations()
    parts += [own for op in job.kernels if job.options.huge for own in domain.huge(op)]
    domain.gaps += [] if job.options.huge else ["past 2^31"]
    return with_more("", parts, domain.gaps)


def with_more(domain: str, parts: list[str], gaps: list[str]) -> str:
    tried, _, untried = domain.partition(_NOT_TRIED)
    untried = ", ".join(filter(None, [*dict.fromkeys(gaps), untried]))
    return "; ".join(filter(None, [tried, *parts])) + _NOT_TRIED * bool(untried) + untried
