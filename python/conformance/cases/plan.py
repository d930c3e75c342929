"""Lists the cases of one check, in rounds, the plainest changes first."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from conformance.cases import huge, integers, parameters, stresses, tuning_plan
from conformance.cases.gradients import GRADIENT
from conformance.cases.other_layouts import LAYOUTS, OF_GRADIENTS, OF_INPUTS
from conformance.cases.probing import Prober
from conformance.cases.recipe import (
    APART,
    EXAMPLE,
    FORWARD,
    HUGE,
    LAYOUT,
    PASSED,
    REFUSED,
    TIES,
    Attributes,
    Change,
    Recipe,
    word_for,
)
from conformance.cases.size_plan import SMALLER, SizePlan
from conformance.cases.sizes import multiple_in
from conformance.cases.survey import Survey
from conformance.cases.ties import label_of
from conformance.tracing.arguments import ONLY_GRADIENT
from conformance.tracing.axes import Sizes
from conformance.tracing.host_mode import Tensors

# Each of so many inputs or parameters is changed alone, and each of so many inputs gets NaNs.
_MOST_SINGLED_OUT, _MOST_WITH_NANS, _MOST_LAID_OUT = 3, 12, 6
_MOST_COMBINED = 4
# In `keep`, it stands for all of them.
ALL_PARAMETERS = "parameters"


def value_cases_for(free_inputs: int) -> int:
    singled_out = min(free_inputs, _MOST_SINGLED_OUT)
    return 1 + len(stresses.OF_ALL) * (free_inputs > 0) + len(stresses.OF_ONE) * singled_out


@dataclass(frozen=True)
class Scope:
    """What is to vary, beside what the survey has found."""

    op: str = FORWARD
    stresses: Sequence[str] = stresses.ALL
    # Those at which several gradients may be right.
    with_ties: Sequence[str] = ()
    # Whether values change at the example's own size, however large that is.
    is_at_full_size: bool = True
    # The inputs that get other layouts, those that are never expanded, and the outputs with gradients.
    laid_out: Sequence[str] = ()
    distinct: Sequence[str] = ()
    gradients: Sequence[str] = ()
    # The inputs that get gradients.
    leaves: Sequence[str] = ()
    parameters: Sequence[str] = ()
    # For huge cases: the reference, and what makes its inputs.
    huge: tuple[Prober, Callable[[Recipe], Tensors | None]] | None = None
    # The user's own `keep`, which an offered one must include.
    kept: Sequence[str] = ()
    runs_all_blocks: bool = True
    # The terms of the reference's longest sum, if that is long.
    long_sum: int = 0
    # The inputs that are summed after a function such as the sigmoid, each with the terms of that sum.
    levelled: Mapping[str, int] = field(default_factory=dict)


class Plan:
    """Of a case that has run, `status_of` says PASSED, REFUSED or neither, and `offered` which configurations
    an autotuner had to choose from."""

    def __init__(
        self,
        survey: Survey,
        scope: Scope,
        status_of: Callable[[Recipe], str],
        offered: Callable[[Recipe], Mapping[str, int]] = lambda _: {},
        example: Recipe | None = None,
    ) -> None:
        self._survey, self._scope, self._variations = survey, scope, survey.variations
        self._status_of, self._offered = status_of, offered
        self._example = example or Recipe(EXAMPLE, scope.op)
        self._sizes = SizePlan(survey, lambda recipe: status_of(self._given.get(recipe, recipe)))
        # For each recipe that a round has had, the one that was handed out.
        self._given: dict[Recipe, Recipe] = {}

    def rounds(self) -> Iterator[list[Recipe]]:
        """After the example."""
        for recipes in filter(None, self._rounds()):
            self._sizes.recipes += [own for own in recipes if own.change and own.change.kind == "sizes"]
            self._given |= {own: self._completed(own) for own in recipes}
            yield [self._given[own] for own in recipes]

    def _completed(self, recipe: Recipe) -> Recipe:
        has_other_lengths = recipe.sizes or (recipe.change and recipe.change.kind == "integers")
        bounds = self._survey.bounds_at(recipe.sizes) if has_other_lengths else {}
        return replace(recipe, op=self._scope.op, attributes=recipe.attributes | bounds)

    def _rounds(self) -> Iterator[list[Recipe]]:
        sizes = self._sizes
        yield from sizes.smaller()
        # Beside an axis of 1, most layouts are the dense one.
        has_ones = 1 in self._variations.axes.sizes.values()
        yield [
            *self._values(),
            *self._integers(),
            *self._scalars(),
            *self._parameters(),
            *self._single_gradients(),
            *sizes.short(),
            *(sizes.rows_alone() if self._scope.is_at_full_size else ()),
            *(() if has_ones else self._layouts(sizes.base)),
        ]
        yield [*sizes.after_refusals(), *(self._layouts(sizes.without_ones()) if has_ones else ())]
        yield from sizes.long()
        ragged = sizes.ragged()
        yield [*ragged, *self._combinations(ragged)]
        yield from self._tunings(ragged)
        yield from self._huge()

    def _recipe(self, name: str, change: Change, **more: Any) -> Recipe:
        return replace(Recipe(word_for(name), change=change, sizes=self._sizes.base), **more)

    def _keeping(self, names: Sequence[str]) -> str:
        return f"keep={json.dumps(list(dict.fromkeys([*self._scope.kept, *names])))}"

    def _ranging(self, names: Sequence[str]) -> str:
        ranges = ", ".join(f"{json.dumps(name)}: (least, most)" for name in names[:_MOST_SINGLED_OUT])
        return f"ranges={{{ranges}}} or {self._keeping(names)}"

    def _values(self) -> Iterator[Recipe]:
        free = self._variations.free
        sizes = {} if self._scope.is_at_full_size else self._sizes.base
        if self._variations.layouts.views:
            change = Change("values", "neighbours", "other values in the memory around its inputs")
            yield self._recipe("other_neighbours", change, sizes=sizes)
        needless = () if self._variations.has_an_input_of_one_sign else (stresses.MIXED_SIGNS,)
        wanted = [(stress, stress, free) for stress in stresses.OF_ALL if free and stress not in needless]
        for number, name in enumerate(free[:_MOST_WITH_NANS]):
            own = stresses.OF_ONE if number < _MOST_SINGLED_OUT else ["nan_in"]
            wanted += [(f"{stress}_{name}", stress, (name,)) for stress in own]
        # As both halves of a split attention that are empty, or both sides of a quotient.
        for group in [own for own in self._variations.of_one_shape if len(own) > 1][:_MOST_SINGLED_OUT]:
            wanted += [(f"{stress}_{'+'.join(group)}", stress, group) for stress in ("zero_row", "masked")]
        thinned = self._variations.thinned if self._scope.long_sum else []
        wanted += [(f"{stresses.SPARSE}_{'+'.join(group)}", stresses.SPARSE, group) for group in thinned]
        levelled = self._scope.levelled
        for name in [own for own in free if own in levelled][:_MOST_SINGLED_OUT]:
            wanted += [(f"{stress}_{name}", stress, (name,)) for stress in stresses.MOSTLY_FAR]
        never_zero = {*self._variations.never_zero}
        if any(map(never_zero.intersection, thinned)):
            wanted.append((stresses.FEW_STEPS, stresses.FEW_STEPS, free))
        for name, stress, stressed in wanted:
            is_non_finite = stress in stresses.NON_FINITE
            if stress not in self._scope.stresses or (
                is_non_finite and self._variations.ranges.keys() & stressed
            ):
                continue
            declaration = "non_finite=False" if is_non_finite else self._ranging(stressed)
            text = f"{stresses.MEANINGS[stress]} in {', '.join(stressed)}"
            if stress in (stresses.SPARSE, "zero_row") and never_zero.intersection(stressed):
                text += ", or the nearest that ranges allows"
            change = Change("values", "", text, declaration)
            attributes = {TIES: "possible"} if stress in self._scope.with_ties else {}
            yield self._recipe(
                name,
                change,
                sizes=sizes,
                stress=stress,
                stressed=stressed,
                terms=levelled[stressed[0]] if stress in stresses.MOSTLY_FAR else self._scope.long_sum,
                attributes=attributes,
            )

    def _integers(self) -> Iterator[Recipe]:
        roles, first_alike = self._variations.roles, self._variations.first_alike
        groups = [tuple(own for own in roles if first_alike[own] == name) for name in roles]
        # Such as the offsets of queries and of keys, which are equal only in self-attention.
        groups += [
            (own,)
            for own, first in first_alike.items()
            if own != first and roles[own].kind == roles[first].kind
        ]
        # Data overflows where several inputs are large at once.
        groups.append(tuple(name for name, role in roles.items() if role.kind == integers.DATA))
        for group in filter(None, dict.fromkeys(groups)):
            names = ", ".join(group)
            declaration = self._keeping(group) if roles[group[0]].is_of_segments else self._ranging(group)
            for stress, text in roles[group[0]].changes.items():
                change = Change("integers", names, f"{text} in {names}", declaration)
                yield self._recipe(f"{stress}_{'+'.join(group)}", change, stress=stress, stressed=group)

    def _scalars(self) -> Iterator[Recipe]:
        scalars = self._survey.scalars
        for name, values in scalars.others.items():
            is_unused = name not in scalars.used
            for value in values:
                change = Change(
                    "scalars",
                    name,
                    f"{name} = {scalars.text_of(name, value)}" + ", which the reference ignores" * is_unused,
                    self._keeping([name]),
                    is_kernels_own=is_unused,
                )
                yield self._recipe(
                    f"{name}_{value:.3g}" if isinstance(value, float) else f"{name}_{value}",
                    change,
                    attributes={name: value},
                )

        for (name, value), dimensions in self._survey.group_sizes.items():
            text = f"{name} = {value}, with {label_of(dimensions[0])} twice as long"
            change = Change("scalars", name, text, self._keeping([name]))
            yield self._recipe(f"{name}_{value}", change, attributes={name: value}, doubled=dimensions)

    def _combinations(self, ragged: list[Recipe]) -> Iterator[Recipe]:
        """Another setting may switch on code that no other case has run, such as a causal mask."""
        passed = [own for own in self._given if own.change and self._status_of(self._given[own]) == PASSED]
        settings = {
            own.change.subject: own
            for own in reversed(passed)
            if own.change and own.change.kind == "scalars" and not own.doubled
        }
        flags = [own for name, own in settings.items() if self._survey.scalars.is_flag(name)]
        counts = [own for name, own in settings.items() if name in self._survey.scalars.integers]
        unequal = [own for own in passed if own.doubled and not own.attributes]
        pairs = [(own, other) for own in (flags + counts)[:_MOST_COMBINED] for other in (*ragged, *unequal)]
        pairs += [
            (own, other)
            for own in flags[:_MOST_COMBINED]
            for other in list(settings.values())[:_MOST_COMBINED]
            if other not in flags[: flags.index(own) + 1]
        ]
        for setting, other in pairs:
            assert setting.change and other.change
            change = replace(setting.change, text=f"{setting.change.text}, and {other.change.text}")
            yield replace(
                other,
                name=f"{setting.name}+{other.name}",
                change=change,
                attributes=setting.attributes | other.attributes,
            )

    def _single_gradients(self) -> Iterator[Recipe]:
        leaves = self._scope.leaves
        for number, name in enumerate(leaves[:_MOST_LAID_OUT] if len(leaves) > 1 else (), 1):
            change = Change("gradients", name, f"a gradient that only {name} requires")
            yield self._recipe(f"only_{name}", change, attributes={ONLY_GRADIENT: number})

    def _parameters(self) -> Iterator[Recipe]:
        names = self._scope.parameters
        for name in names if len(names) <= _MOST_SINGLED_OUT else [ALL_PARAMETERS]:
            label = "the parameters" if name == ALL_PARAMETERS else name
            change = Change("parameters", label, f"other values of {label}", self._keeping([name]))
            chosen = ",".join(names) if name == ALL_PARAMETERS else name
            yield self._recipe(f"other_{name}", change, attributes={parameters.PARAMETERS: chosen})

    def _layouts(self, sizes: Sizes) -> Iterator[Recipe]:
        scope, layouts = self._scope, self._variations.layouts
        shapes = self._variations.axes.shapes_at(sizes)
        alone, rest = scope.laid_out[:_MOST_LAID_OUT], scope.laid_out[_MOST_LAID_OUT:]
        wanted = [(group, kind) for group in [*([name] for name in alone), rest] for kind in OF_INPUTS]
        # A kernel may take a shortcut where all strides agree.
        wanted += [(list(scope.laid_out), kind) for kind in ("transposed", "padded")]
        found = [
            (
                tuple(
                    name
                    for name in group
                    if layouts.differs(name, kind, shapes[name]) and self._allows(name, kind)
                ),
                kind,
            )
            for group, kind in wanted
        ]
        found += [(tuple(GRADIENT + name for name in scope.gradients), kind) for kind in OF_GRADIENTS]
        repeating = set(filter(layouts.repeats, scope.laid_out))
        for names, kind in [own for own in dict.fromkeys(found) if own[0]]:
            text = f"{', '.join(names)} {LAYOUTS[kind]}"
            attributes: Attributes = {name + LAYOUT: kind for name in names}
            # Equal elements would hide a kernel that reads one in place of another.
            if apart := [name for name in names if name in repeating]:
                text, attributes[APART] = f"{text}, with values of its own", ",".join(apart)
            change = Change("layouts", ", ".join(names), text, "strides=False")
            yield self._recipe(f"{kind}_{'+'.join(names)}", change, sizes=sizes, attributes=attributes)

    def _allows(self, name: str, kind: str) -> bool:
        """An expanded input repeats its values."""
        role = self._variations.roles.get(name)
        may_repeat = (
            role.changes and not (role.distinct or role.is_of_segments)
            if role
            else name in self._variations.free
        )
        return kind != "expanded" or (bool(may_repeat) and name not in self._scope.distinct)

    def _tunings(self, ragged: list[Recipe]) -> Iterator[list[Recipe]]:
        given = {self._example: self._example} | self._given
        offers = {own: self._offered(given[own]) for own in given if self._status_of(given[own]) == PASSED}
        if not any(offers.values()):
            return
        usual = next((own for own in reversed(offers) if own.name.startswith(SMALLER)), self._example)
        everywhere = [usual, *ragged, *self._sizes.longest_passed()[-2:]]
        yield list(tuning_plan.other_configurations(offers, everywhere))
        shapes = [usual, *(own for own in ragged if own in offers)]
        yield [own for recipe in shapes for own in tuning_plan.while_tuning(recipe, self._variations.free)]

    def _huge(self) -> Iterator[list[Recipe]]:
        if self._scope.huge is None:
            return
        prober, make = self._scope.huge
        sizes = self._variations.axes.sizes | self._sizes.base
        # With two batches, an offset is at most one stride, which never wraps.
        sizes |= {
            axis: 3 for axis, size in sizes.items() if size < 3 and 3 in self._sizes.tried(axis, PASSED)
        }
        for axis in sizes if not self._variations.axes.roomy else ():
            grower = huge.Grower(
                axis, sizes, self._variations, prober, lambda own: make(Recipe("huge", sizes=own))
            )
            yield from self._grown_along(axis, sizes, grower) if grower.is_possible else ()
        shapes, bits = self._variations.axes.shapes_at(sizes), huge.BITS[0]
        for name in self._scope.laid_out[:_MOST_LAID_OUT]:
            for dimension in (0, len(shapes[name]) - 1) if len(shapes[name]) > 1 else ():
                if growth := huge.far_apart(name, shapes[name], dimension, bits):
                    way, stride = f"{name}.stride({dimension})", growth.strides[name][1]
                    yield [self._grown(name, bits, way, stride, sizes, growth)]

    def _grown_along(self, axis: str, sizes: Sizes, grower: huge.Grower) -> Iterator[list[Recipe]]:
        multiple = multiple_in(self._sizes.tried(axis, PASSED), self._sizes.tried(axis, REFUSED))
        for name, size, growth in grower.past(huge.HARMLESS_BITS, multiple):
            # The blocks that are run without a GPU may not be those that write the last rows.
            if growth.share and not self._scope.runs_all_blocks:
                trial = replace(
                    self._grown(name, huge.HARMLESS_BITS, axis, size, sizes, growth), is_trial=True
                )
                trials = [trial]
                yield trials
                yield (others := self._with_other_configurations(trial))
                if any(self._status_of(self._given[own]) != PASSED for own in trials + others):
                    return
        for bits in huge.BITS:
            for name, size, growth in grower.past(bits, multiple):
                yield [recipe := self._grown(name, bits, axis, size, sizes, growth)]
                # One at a time, since each fills much of a GPU.
                yield from ([own] for own in self._with_other_configurations(recipe) if bits == huge.BITS[-1])

    def _with_other_configurations(self, recipe: Recipe) -> list[Recipe]:
        offers = {recipe: self._offered(self._given[recipe])}
        others = tuning_plan.other_configurations(offers, [recipe])
        return [replace(own, change=recipe.change) for own in others]

    def _grown(self, name: str, bits: int, way: str, size: int, sizes: Sizes, growth: huge.Growth) -> Recipe:
        text = f"{name} past 2^{bits} elements, with {way} = {size:,}"
        change = Change("huge", f"2^{bits} by {way}", text, "huge=False")
        return self._recipe(
            f"{name}_past_{bits}_bits_by_{way}", change, sizes=sizes, attributes={HUGE: growth.as_text()}
        )
