"""Lists the cases of one check, in rounds: what a kernel has taken or refused decides the later ones."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from conformance.cases import huge, parameters, stresses
from conformance.cases.gradients import GRADIENT
from conformance.cases.other_layouts import LAYOUTS, OF_GRADIENTS
from conformance.cases.probing import Prober
from conformance.cases.recipe import FORWARD, HUGE, LAYOUT, TUNING, Change, Recipe, keeping
from conformance.cases.sizes import multiple_in
from conformance.cases.survey import Survey
from conformance.tracing.axes import Shapes, Sizes
from conformance.tracing.host_mode import Tensors

PASSED, REFUSED = "passed", "refused"
SMALLER = "smaller"
# Runs Triton's own tuning, in place of one configuration.
ALL_AT_ONCE = "all"

# Each of so many inputs or parameters is changed alone, and each of so many inputs gets NaNs.
_MOST_SINGLED_OUT, _MOST_WITH_NANS, _MOST_LAID_OUT = 3, 12, 6
# A masked lane that counts as zero shows only beside negative values.
_ALSO_NEGATIVE = (3, 129)


def value_cases_for(free_inputs: int) -> int:
    return (
        1
        + len(stresses.OF_ALL) * (free_inputs > 0)
        + len(stresses.OF_ONE) * min(free_inputs, _MOST_SINGLED_OUT)
    )


@dataclass(frozen=True)
class Scope:
    """What is to vary, beside what the survey has found."""

    op: str = FORWARD
    stresses: Sequence[str] = (*stresses.OF_ALL, *stresses.OF_ONE)
    # Whether values change at the example's own size, however large that is.
    is_at_full_size: bool = True
    # The inputs that get other layouts, those of them that are written, and the incoming gradients.
    laid_out: Sequence[str] = ()
    written: Sequence[str] = ()
    gradients: Sequence[str] = ()
    parameters: Sequence[str] = ()
    # For huge cases: the reference, and what makes its inputs.
    huge: tuple[Prober, Callable[[Recipe], Tensors | None]] | None = None
    runs_all_blocks: bool = True


def _word(text: object) -> str:
    """For a case's id, where brackets would be a pattern."""
    return re.sub(r"[^\w.+-]", "", str(text))


class Plan:
    """`status_of` says PASSED, REFUSED or neither of a case that has run.

    `configurations` says how many an autotuner has had to choose from so far.
    """

    def __init__(
        self,
        survey: Survey,
        scope: Scope,
        status_of: Callable[[Recipe], str],
        configurations: Callable[[], int] = lambda: 0,
    ) -> None:
        self._survey, self._scope, self._status_of, self._configurations = (
            survey,
            scope,
            status_of,
            configurations,
        )
        self._variations, self._axes, self._chooser = survey.variations, survey.variations.axes, survey.sizes
        # The sizes of most cases, where they are not the example's.
        self._base: Sizes = {}
        self._sized: list[Recipe] = []

    def rounds(self) -> Iterator[list[Recipe]]:
        """After the example."""
        for recipes in self._rounds():
            self._sized += [own for own in recipes if own.change and own.change.kind == "sizes"]
            if recipes:
                yield recipes

    def _rounds(self) -> Iterator[list[Recipe]]:
        axes = list(self._axes.sizes)
        yield from self._find_base()
        # Beside an axis of 1, most layouts are the dense one.
        ones = [axis for axis in axes if self._axes.sizes[axis] == 1]
        yield [
            *self._values(),
            *self._integers(),
            *self._scalars(),
            *self._parameters(),
            *(
                own
                for axis in axes
                for own in self._along(axis, self._chooser.short(axis, self._base), self._base)
            ),
            *self._rows(),
            *(() if ones else self._layouts(self._base)),
        ]
        yield from self._together()
        wider = self._base | {axis: self._least_passed(axis) for axis in ones}
        yield [
            *(own for axis in axes if self._tried(axis, REFUSED) for own in self._aligned(axis)),
            *(self._layouts(wider) if ones else ()),
        ]
        yield from self._long()
        ragged = self._ragged()
        yield ragged
        yield from self._tunings([own.sizes for own in ragged if self._status_of(own) == PASSED])
        yield from self._huge()

    def _recipe(self, name: str, change: Change, **more: Any) -> Recipe:
        return Recipe(_word(name), self._scope.op, change, **({"sizes": self._base} | more))

    def _values(self) -> Iterator[Recipe]:
        free, sizes = self._variations.free, {} if self._scope.is_at_full_size else self._base
        if self._variations.layouts.views:
            change = Change("values", "neighbours", "other values in the memory around its inputs")
            yield self._recipe("other_neighbours", change, sizes=sizes)
        wanted = [(stress, stress, free) for stress in stresses.OF_ALL if free]
        for number, name in enumerate(free[:_MOST_WITH_NANS]):
            own = stresses.OF_ONE if number < _MOST_SINGLED_OUT else ["nan_in"]
            wanted += [(f"{stress}_{name}", stress, (name,)) for stress in own]
        # As both halves of a split attention that are empty, or both sides of a quotient.
        shapes = self._axes.shapes
        groups = dict.fromkeys(tuple(own for own in free if shapes[own] == shapes[name]) for name in free)
        for group in [own for own in groups if len(own) > 1][:_MOST_SINGLED_OUT]:
            wanted += [(f"{stress}_{'+'.join(group)}", stress, group) for stress in ("zero_row", "masked")]
        for name, stress, stressed in wanted:
            is_non_finite = stress in stresses.NON_FINITE
            if stress in self._scope.stresses and not (
                is_non_finite and self._variations.ranges.keys() & stressed
            ):
                declaration = (
                    "non_finite=False" if is_non_finite else f'ranges={{"{stressed[0]}": (least, most)}}'
                )
                change = Change(
                    "values", "", f"{stresses.MEANINGS[stress]} in {', '.join(stressed)}", declaration
                )
                yield self._recipe(name, change, sizes=sizes, stress=stress, stressed=stressed)

    def _integers(self) -> Iterator[Recipe]:
        roles, first_alike = self._variations.roles, self._variations.first_alike
        groups = [tuple(own for own in roles if first_alike[own] == name) for name in roles]
        # Data overflows where several inputs are large at once.
        data = tuple(name for name, role in roles.items() if role.kind == "data")
        for group in [*filter(None, groups), *([data] if len(data) > 1 else [])]:
            for stress, text in roles[group[0]].changes.items():
                declaration = f'ranges={{"{group[0]}": (least, most)}} or {keeping(group)}'
                change = Change("integers", ", ".join(group), f"{text} in {', '.join(group)}", declaration)
                yield self._recipe(f"{stress}_{'+'.join(group)}", change, stress=stress, stressed=group)

    def _scalars(self) -> Iterator[Recipe]:
        for name, values in self._survey.scalars.items():
            for value in values:
                change = Change("scalars", name, f"{name} = {value:.8g}", keeping([name]))
                yield self._recipe(f"{name}_{value:.3g}", change, attributes={name: value})

    def _parameters(self) -> Iterator[Recipe]:
        names = list(self._scope.parameters)
        for name in names if len(names) <= _MOST_SINGLED_OUT else [parameters.ALL]:
            changed = names if name == parameters.ALL else [name]
            text = f"other values of {', '.join(changed[:4])}{' and others' * (len(changed) > 4)}"
            change = Change(
                "parameters", name, text, keeping(changed if len(changed) <= 4 else ["parameters"])
            )
            label = "parameters" if name == parameters.ALL else name
            yield self._recipe(f"other_{label}", change, attributes={parameters.PARAMETERS: name})

    def _layouts(self, sizes: Sizes) -> Iterator[Recipe]:
        scope, layouts, shapes = self._scope, self._variations.layouts, self._axes.shapes_at(sizes)
        alone, rest = scope.laid_out[:_MOST_LAID_OUT], scope.laid_out[_MOST_LAID_OUT:]
        for group in [*([name] for name in alone), rest]:
            for kind in LAYOUTS:
                names = [name for name in group if layouts.differs(name, kind, shapes[name])]
                names = [name for name in names if kind != "expanded" or self._may_repeat(name)]
                yield from self._laid_out(names if kind != "broadcast" else [], kind, sizes)
        for kind in OF_GRADIENTS:
            yield from self._laid_out([GRADIENT + name for name in scope.gradients], kind, sizes)

    def _may_repeat(self, name: str) -> bool:
        role = self._variations.roles.get(name)
        is_free = name in self._variations.free or (
            role and role.changes and not (role.distinct or role.is_of_segments)
        )
        return bool(is_free) and name not in self._scope.written

    def _laid_out(self, names: list[str], kind: str, sizes: Sizes) -> Iterator[Recipe]:
        if names:
            change = Change(
                "layouts", ", ".join(names), f"{', '.join(names)} {LAYOUTS[kind]}", "strides=False"
            )
            attributes = {name + LAYOUT: kind for name in names}
            yield self._recipe(f"{kind}_{'+'.join(names)}", change, sizes=sizes, attributes=attributes)

    def _resizing(self, axes: Sequence[str], sizes: Sizes) -> Change:
        """`axes` are those that it is about. Others may have been cut to keep the case small."""
        example = self._axes.sizes
        text = " and ".join(f"{axis} = {sizes[axis]:,} in place of {example[axis]:,}" for axis in axes)
        others = [
            f"{axis} = {size:,}" for axis, size in sizes.items() if axis not in axes and size != example[axis]
        ]
        text += f" (with {', '.join(others)})" if others else ""
        return Change("sizes", axes[0] if len(axes) == 1 else "", text, self._axes.declaration_without(axes))

    def _find_base(self) -> Iterator[list[Recipe]]:
        if not (smaller := self._chooser.smaller()):
            return
        recipe = self._recipe(SMALLER, self._resizing(list(smaller), smaller), sizes=smaller)
        yield [recipe]
        if self._status_of(recipe) == PASSED:
            self._base = smaller
            return
        for axis in (
            sorted(smaller, key=lambda own: smaller[own] / self._axes.sizes[own]) if len(smaller) > 1 else ()
        ):
            sizes = self._base | {axis: smaller[axis]}
            recipe = self._recipe(f"smaller_{axis}", self._resizing([axis], sizes), sizes=sizes)
            yield [recipe]
            self._base = sizes if self._status_of(recipe) == PASSED else self._base

    def _along(self, axis: str, sizes: Sequence[int], others: Sizes) -> Iterator[Recipe]:
        free = self._variations.free
        for size in sizes:
            chosen = others | {axis: size}
            change = self._resizing([axis], chosen)
            yield self._recipe(f"{axis}_{size}", change, sizes=chosen)
            if free and size in _ALSO_NEGATIVE:
                change = replace(change, text=f"{change.text}, and negative values")
                yield self._recipe(
                    f"{axis}_{size}_negative", change, sizes=chosen, stress="negative", stressed=free
                )

    def _rows(self) -> Iterator[Recipe]:
        leading = [names[0] for names in self._axes.names.values() if len(names) > 1 and names[0]]
        for axis in leading[:1] if self._scope.is_at_full_size else ():
            traits, count = self._chooser.traits[axis], self._axes.sizes[axis]
            for row in sorted({0, count // 2, count - 1}) if count > 1 and traits.takes_one else ():
                change = self._resizing([axis], {axis: 1})
                yield self._recipe(f"{axis}_index_{row}_alone", change, sizes={axis: 1}, row=(axis, row))

    def _tried(self, axis: str, status: str) -> set[int]:
        """A refusal counts against the axis that its case is about."""
        recipes = [own for own in self._sized if axis in own.sizes and self._status_of(own) == status]
        alone = {own.sizes[axis] for own in recipes if own.change and own.change.subject == axis}
        return (
            alone | {self._axes.sizes[axis], self._base.get(axis, self._axes.sizes[axis])}
            if status == PASSED
            else alone
        )

    def _least_passed(self, axis: str) -> int:
        return min((size for size in self._tried(axis, PASSED) if size > 1), default=self._axes.sizes[axis])

    def _aligned(self, axis: str) -> Iterator[Recipe]:
        tried = {own.sizes[axis] for own in self._sized if own.change and own.change.subject == axis}
        sizes = [own for own in self._chooser.aligned(axis, self._base) if own not in tried]
        return self._along(axis, sizes, self._base)

    def _together(self) -> Iterator[list[Recipe]]:
        """A kernel may insist that axes stay equal, where the reference does not."""
        stuck = [
            own
            for own in self._axes.sizes
            if self._tried(own, REFUSED) and len(self._tried(own, PASSED)) == 1
        ]
        for size in {self._axes.sizes[own] for own in stuck}:
            group = [own for own in stuck if self._axes.sizes[own] == size]
            chosen = self._chooser.together(group, self._base) if len(group) > 1 else []
            yield [
                self._recipe(f"{'+'.join(group)}_{own[group[0]]}", self._resizing(group, own), sizes=own)
                for own in chosen
            ]

    def _long(self) -> Iterator[list[Recipe]]:
        """Ascending, since a kernel that refuses one size may take minutes to refuse a longer one."""
        least = {axis: self._least_passed(axis) for axis in self._axes.sizes}
        ladders = {
            axis: self._chooser.long(axis, least, self._tried(axis, PASSED), self._tried(axis, REFUSED))
            for axis in least
        }
        # An index needs something to choose from, and distinct ones as much room as before.
        tables = {
            own for role in self._variations.roles.values() if role.limit for own in role.limit.dimensions
        }
        wide = {
            axis: self._base.get(axis, size)
            for axis, size in self._axes.sizes.items()
            if tables & {*self._axes.dimensions[axis]}
        }
        for rung in range(max(map(len, ladders.values()), default=0)):
            recipes = {
                axis: list(self._along(axis, own[rung : rung + 1], least | wide))
                for axis, own in ladders.items()
            }
            yield [recipe for own in recipes.values() for recipe in own]
            ladders = {
                axis: own
                for axis, own in ladders.items()
                if REFUSED not in map(self._status_of, recipes[axis])
            }

    def _ragged(self) -> list[Recipe]:
        passed, refused = (
            {axis: self._tried(axis, own) for axis in self._axes.sizes} for own in (PASSED, REFUSED)
        )
        sizes = self._chooser.ragged(passed, refused)
        changed = [axis for axis, size in sizes.items() if size != self._axes.sizes[axis]]
        if not changed or (len(sizes) < 2 and not self._configurations()):
            return []
        return [self._recipe("ragged", self._resizing(changed, self._base | sizes), sizes=self._base | sizes)]

    def _tunings(self, ragged: list[Sizes]) -> Iterator[list[Recipe]]:
        """Every other case has had the first configuration."""
        count = self._configurations()
        for label, sizes in [("", self._base), *(("_ragged", own) for own in ragged)]:
            recipes = []
            for number in range(1, count):
                text = f"autotuning configuration {number + 1}" + " at ragged sizes" * bool(label)
                change, attributes = Change("tuning", "", text), {TUNING: str(number)}
                recipes.append(
                    self._recipe(
                        f"configuration_{number + 1}{label}", change, sizes=sizes, attributes=attributes
                    )
                )
            yield recipes
        text = "the repeated launches of autotuning, which need restore_value or reset_to_zero for what they change"
        tuning = self._recipe("while_tuning", Change("tuning", "", text), attributes={TUNING: ALL_AT_ONCE})
        # On positive values, a ReLU can be repeated with no harm.
        negative = replace(
            tuning, name="while_tuning_negative", stress="negative", stressed=self._variations.free
        )
        yield [tuning, negative] * (count > 1)

    def _huge(self) -> Iterator[list[Recipe]]:
        if self._scope.huge is None:
            return
        prober, make = self._scope.huge
        sizes = self._axes.sizes | self._base
        sizes |= {axis: self._least_passed(axis) for axis, size in sizes.items() if size == 1}
        for axis in sizes:
            grower = huge.Grower(
                axis, sizes, self._variations, prober, lambda own: make(Recipe("huge", sizes=own))
            )
            multiple = multiple_in(self._tried(axis, PASSED), self._tried(axis, REFUSED))
            for bits in (huge.HARMLESS_BITS, *huge.BITS) if grower.is_possible else ():
                grown = list(grower.past(bits, multiple))
                if bits == huge.HARMLESS_BITS and (
                    self._scope.runs_all_blocks or not any(own.share for *_, own in grown)
                ):
                    continue
                recipes = [self._grown(name, bits, axis, size, sizes, own) for name, size, own in grown]
                yield from ([own] for own in recipes)
                # The blocks that are run without a GPU may not be those that write the last rows.
                if any(self._status_of(own) != PASSED for own in recipes if own.is_trial):
                    break
        shapes: Shapes = self._axes.shapes_at(sizes)
        for name in self._scope.laid_out[:_MOST_LAID_OUT]:
            if growth := huge.far_apart(name, shapes[name], huge.BITS[0]):
                yield [
                    self._grown(name, huge.BITS[0], f"{name}.stride(0)", growth.strides[name], sizes, growth)
                ]

    def _grown(self, name: str, bits: int, way: str, size: int, sizes: Sizes, growth: huge.Growth) -> Recipe:
        text = f"{name} past 2^{bits} elements, with {way} = {size:,}"
        change, label = (
            Change("huge", f"2^{bits} by {way}", text, "huge=False"),
            f"{name}_past_{bits}_bits_by_{way}",
        )
        attributes = {HUGE: growth.as_text()}
        return self._recipe(
            label, change, sizes=sizes, attributes=attributes, is_trial=bits == huge.HARMLESS_BITS
        )
