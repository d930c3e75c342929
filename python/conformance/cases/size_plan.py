"""The cases of other sizes. What a kernel has taken or refused decides the later ones."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from conformance.cases.recipe import PASSED, REFUSED, Change, Recipe, word_for
from conformance.cases.survey import Survey
from conformance.cases.ties import label_of
from conformance.tracing.axes import Sizes

SMALLER = "smaller"
# A masked lane that counts as zero shows only beside negative values.
_ALSO_NEGATIVE = (3, 129)


class SizePlan:
    def __init__(self, survey: Survey, status_of: Callable[[Recipe], str]) -> None:
        self._survey, self._status_of = survey, status_of
        self._axes, self._chooser = survey.variations.axes, survey.sizes
        # The sizes of most cases, where they are not the example's.
        self.base: Sizes = {}
        # Those that have been handed out.
        self.recipes: list[Recipe] = []

    def _recipe(self, name: str, axes: Sequence[str], sizes: Sizes) -> Recipe:
        """`axes` are those that it is about. Others may have been cut to keep the case small."""
        example = self._axes.sizes
        text = " and ".join(f"{axis} = {sizes[axis]:,} in place of {example[axis]:,}" for axis in axes)
        others = [
            f"{own} = {size:,}" for own, size in sizes.items() if own not in axes and size != example[own]
        ]
        text += f" (with {', '.join(others)})" if others else ""
        change = Change(
            "sizes", axes[0] if len(axes) == 1 else "", text, self._axes.declaration_without(axes)
        )
        return Recipe(word_for(name), change=change, sizes=sizes)

    def _along(self, axis: str, sizes: Sequence[int], others: Sizes) -> Iterator[Recipe]:
        for size in sizes:
            recipe = self._recipe(f"{axis}_{size}", [axis], others | {axis: size})
            yield recipe
            if (free := self._survey.variations.free) and size in _ALSO_NEGATIVE and recipe.change:
                change = replace(recipe.change, text=f"{recipe.change.text}, and negative values")
                yield replace(
                    recipe, name=f"{recipe.name}_negative", change=change, stress="negative", stressed=free
                )

    def _about(self, axis: str) -> list[Recipe]:
        return [own for own in self.recipes if own.change and own.change.subject == axis]

    def tried(self, axis: str, status: str) -> set[int]:
        sizes = {own.sizes[axis] for own in self._about(axis) if self._status_of(own) == status}
        usual = {self._axes.sizes[axis], (self._axes.sizes | self.base)[axis]}
        return sizes | usual if status == PASSED else sizes

    def least_passed(self, axis: str) -> int:
        return min((size for size in self.tried(axis, PASSED) if size > 1), default=self._axes.sizes[axis])

    def without_ones(self) -> Sizes:
        return self.base | {
            axis: self.least_passed(axis) for axis, size in self._axes.sizes.items() if size == 1
        }

    def longest_passed(self) -> list[Recipe]:
        """For each axis that comes last in some tensor."""
        passed = {
            axis: [own for own in self._about(axis) if self._status_of(own) == PASSED and not own.stress]
            for axis in filter(self._axes.is_last, self._axes.sizes)
        }
        return [max(own, key=lambda recipe: recipe.sizes[axis]) for axis, own in passed.items() if own]

    def smaller(self) -> Iterator[list[Recipe]]:
        """Finds the base, if the example is large."""
        if not (smaller := self._chooser.smaller()):
            return
        recipe = self._recipe(SMALLER, list(smaller), smaller)
        yield [recipe]
        if self._status_of(recipe) == PASSED:
            self.base = smaller
        elif len(smaller) > 1:
            for axis in sorted(smaller, key=lambda own: smaller[own] / self._axes.sizes[own]):
                recipe = self._recipe(f"smaller_{axis}", [axis], self.base | {axis: smaller[axis]})
                yield [recipe]
                self.base = recipe.sizes if self._status_of(recipe) == PASSED else self.base

    def short(self) -> Iterator[Recipe]:
        for axis in self._axes.sizes:
            yield from self._along(axis, self._chooser.short(axis, self.base), self.base)
        for dimensions in self._survey.multiples:
            label = label_of(dimensions[0])
            text = f"{label} twice as long as the dimensions that it equals in the example"
            change = Change("sizes", "", text, self._axes.declaration_without(()))
            yield Recipe(
                word_for(f"{label}_doubled_alone"), change=change, sizes=self.base, doubled=dimensions
            )

    def rows_alone(self) -> Iterator[Recipe]:
        leading = [names[0] for names in self._axes.names.values() if len(names) > 1 and names[0]]
        for axis in leading[:1]:
            count = self._axes.sizes[axis]
            for row in (
                sorted({0, count // 2, count - 1})
                if count > 1 and self._chooser.traits[axis].takes_one
                else ()
            ):
                yield replace(self._recipe(f"{axis}_index_{row}_alone", [axis], {axis: 1}), row=(axis, row))

    def after_refusals(self) -> Iterator[Recipe]:
        """A kernel may want multiples, or insist that axes stay equal where the reference does not."""
        refused = [axis for axis in self._axes.sizes if self.tried(axis, REFUSED)]
        for axis in refused:
            tried = {own.sizes[axis] for own in self._about(axis)}
            sizes = [own for own in self._chooser.aligned(axis, self.base) if own not in tried]
            yield from self._along(axis, sizes, self.base)
        stuck = [axis for axis in refused if len(self.tried(axis, PASSED)) == 1]
        for size in sorted({self._axes.sizes[own] for own in stuck}):
            group = [own for own in stuck if self._axes.sizes[own] == size]
            for chosen in self._chooser.together(group, self.base) if len(group) > 1 else ():
                yield self._recipe(f"{'+'.join(group)}_{chosen[group[0]]}", group, chosen)

    def long(self) -> Iterator[list[Recipe]]:
        """Ascending, since a kernel that refuses one size may take minutes to refuse a longer one."""
        # An index needs something to choose from, and distinct ones as much room as before.
        limits = [role.limit for role in self._survey.variations.roles.values() if role.limit]
        tables = {dimension for own in limits for dimension in own.dimensions}
        usual = self._axes.sizes | self.base
        others = {
            own: usual[own] if tables & {*self._axes.dimensions[own]} else self.least_passed(own)
            for own in usual
        }
        ladders = {
            own: self._chooser.long(own, others, self.tried(own, PASSED), self.tried(own, REFUSED))
            for own in usual
        }
        for rung in range(max(map(len, ladders.values()), default=0)):
            recipes = {
                axis: list(self._along(axis, own[rung : rung + 1], others)) for axis, own in ladders.items()
            }
            yield [recipe for own in recipes.values() for recipe in own]
            stopped = [axis for axis, own in recipes.items() if own and self._status_of(own[0]) == REFUSED]
            ladders = {axis: own for axis, own in ladders.items() if axis not in stopped}

    def ragged(self) -> list[Recipe]:
        passed, refused = (
            {axis: self.tried(axis, own) for axis in self._axes.sizes} for own in (PASSED, REFUSED)
        )
        sizes = self._chooser.ragged(passed, refused)
        changed = [axis for axis, size in sizes.items() if size != self._axes.sizes[axis]]
        return [self._recipe("ragged", changed, self.base | sizes)] if changed else []
