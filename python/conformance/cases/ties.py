"""Infers which dimensions must vary together, by trying the reference with some of them doubled."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterator

from conformance.cases.probing import Answer
from conformance.tracing.axes import Dimension, NamedAxes, Shapes, dimensions_of
from conformance.tracing.results import UPDATED

Group = frozenset[Dimension]

_MOST_PARTS_TRIED = 48


class Ties:
    """`answer` is the reference's at some shapes. An axis with a `fixed` dimension is left out."""

    def __init__(
        self,
        shapes: Shapes,
        answer: Callable[[Shapes], Answer | None],
        fixed: Collection[Dimension],
        offsets: Collection[str],
        has_indices: bool,
    ) -> None:
        self._shapes, self._answer, self._offsets = shapes, answer, offsets
        self._sizes = {own: size - (own[0] in offsets) for own, size in dimensions_of(shapes).items()}
        self._order = {own: number for number, own in enumerate(self._sizes)}
        self._scaled = functools.cache(self._answer_scaled)
        self._fixed, self._has_indices = frozenset(fixed), has_indices
        self.groups: list[Group] = []
        # Dimensions that can also be twice as long as the rest of their axis, as query heads can.
        self.multiples: list[Group] = []
        # Those of a buffer whose size follows from the others in some way that cannot be seen.
        self.unexplained: list[Dimension] = []

    def _answer_scaled(self, doubled: Group, tripled: Group = frozenset()) -> Answer | None:
        def length(own: Dimension) -> int:
            return self._sizes[own] * (2 if own in doubled else 3 if own in tripled else 1) + (
                own[0] in self._offsets
            )

        return self._answer(
            {name: tuple(length((name, i)) for i in range(len(own))) for name, own in self._shapes.items()}
        )

    def _outputs(self, doubled: Group) -> Shapes | None:
        """An input that is updated grows with itself, which says nothing."""
        answer = self._scaled(doubled)
        return (
            {name: own for name, own in answer.outputs.items() if not name.endswith(UPDATED)}
            if answer
            else None
        )

    def _first(self, group: Group) -> Dimension:
        return min(group, key=lambda own: (self._sizes[own], self._order[own]))

    def _from_the_end(self, own: Dimension) -> int:
        return len(self._shapes[own[0]]) - own[1]

    def _parts_of(self, group: Group) -> Iterator[Group]:
        """The likeliest first."""
        members = sorted(group, key=self._order.__getitem__)
        keys: list[Callable[[Dimension], object]] = [lambda own: own, self._from_the_end, lambda own: own[1]]
        parts = [
            frozenset(own for own in members if key(own) == key(first)) for key in keys for first in members
        ]
        classes = {
            frozenset(own for own in members if self._sizes[own] == self._sizes[first]) for first in members
        }
        ranked = sorted(classes, key=lambda own: self._order[self._first(own)])
        parts += [a | b for a, b in itertools.combinations(ranked, 2)]
        others = (own for count in range(2, len(members)) for own in itertools.combinations(members, count))
        parts += map(frozenset, itertools.islice(others, _MOST_PARTS_TRIED))
        return (own for own in dict.fromkeys(parts) if own != group)

    def _split(self, group: Group) -> list[Group]:
        """Into the smallest parts that can be doubled alone."""
        for part in self._parts_of(group):
            if self._can_grow(part):
                return self._split(part) + self._split(group - part)
        return [group] if group and self._can_grow(group) else []

    def _can_grow(self, group: Group) -> bool:
        """A dimension that is broadcast may, by chance, double to the length that it is broadcast to."""
        has_ones = any(self._sizes[own] == 1 for own in group)
        return bool(self._scaled(group) and (not has_ones or self._scaled(frozenset(), group)))

    def _can_shrink(self, group: Group) -> bool:
        """As a sequence can that fills a table of positions. Half of less than 4 would only be broadcast."""
        halved = {
            name: tuple(size // 2 if (name, i) in group else size for i, size in enumerate(own))
            for name, own in self._shapes.items()
        }
        return self._sizes[self._first(group)] >= 4 and self._answer(halved) is not None

    def _join(self, a: Group, b: Group) -> None:
        self.groups = [own for own in self.groups if own not in (a, b)] + [a | b]

    def _group_of(self, own: Dimension) -> Group | None:
        return next((group for group in self.groups if own in group), None)

    def infer(self, unread: Collection[str]) -> None:
        """The reference says nothing of the shapes of the `unread` tensors."""
        free = frozenset(own for own, size in self._sizes.items() if size > 0 and own[0] not in unread)
        for size in sorted({self._sizes[own] for own in free}):
            alike = frozenset(own for own in free if self._sizes[own] == size)
            self.groups += self._split(alike)
            self._join_what_only_seems_free(alike)
        left = free.difference(*self.groups)
        self.groups += self._split(frozenset(own for own in left if self._sizes[own] > 1)) if left else []
        # One scale for all of a row, in the example, is one for each group of it in general.
        ones = frozenset(own for own in free.difference(*self.groups) if self._sizes[own] == 1)
        self.groups += self._split(free.difference(*self.groups)) if ones else []
        left = free.difference(*self.groups)
        for size in sorted({self._sizes[own] for own in left}):
            alike = frozenset(own for own in left if self._sizes[own] == size)
            self.groups += [alike] if self._can_shrink(alike) else []
        self._join_like_tensors()
        for name in unread:
            self._tie_unread(name)
        self.groups = [own for own in self.groups if own.isdisjoint(self._fixed)]
        self.groups.sort(key=lambda group: min(map(self._order.__getitem__, group)))

    def _join_what_only_seems_free(self, alike: Group) -> None:
        """A dimension can also grow alone if it is broadcast, or if the reference reads only its start."""
        while part := self._with_partners(alike):
            joined = [own for own in self.groups if own <= part]
            self.multiples += [
                own
                for own in joined
                if self._outputs(own) != self._outputs(frozenset()) or self._is_cut(own, part)
            ]
            self.groups = [own for own in self.groups if own not in joined] + [part]
        for a, b in itertools.combinations([self._first(own) for own in self.groups if own <= alike], 2):
            first, second = self._group_of(a), self._group_of(b)
            if first and second and first != second and self._are_one(first, second):
                self._join(first, second)

    def _is_cut(self, table: Group, axis: Group) -> bool:
        """As a table of positions is, of which the reference slices what it needs."""
        usual, longer = self._scaled(frozenset()), self._scaled(axis)
        return not self._has_indices and bool(
            usual and longer and self._scaled(table) and usual.steps == longer.steps
        )

    def _with_partners(self, alike: Group) -> Group:
        """Dimensions that cannot grow alone, and the fewest groups with which they can."""
        left, partners = alike.difference(*self.groups), [own for own in self.groups if own <= alike]
        parts = [left, *self._parts_of(left)][:_MOST_PARTS_TRIED] if left and partners else []
        found = next((own for part in parts if self._can_grow(own := part.union(*partners))), frozenset())
        for partner in partners if found else ():
            found = found - partner if self._can_grow(found - partner) else found
        return found

    def _are_one(self, a: Group, b: Group) -> bool:
        if any(self._scaled(frozenset(), y) and not self._scaled(x, y) for x, y in ((a, b), (b, a))):
            return self._scaled(a | b) is not None

        def effect(group: Group) -> object:
            answer = self._scaled(group)
            return answer and (answer.outputs, answer.steps)

        # As in a zip, one has no effect until the other grows too.
        return any(
            effect(x) == effect(frozenset()) and effect(y) != effect(a | b) for x, y in ((a, b), (b, a))
        )

    def _join_like_tensors(self) -> None:
        """As q, k and v in self-attention. A kernel may insist on that, so most cases keep them equal."""
        for rank in {len(own) for own in self._shapes.values()}:
            names = [name for name, own in self._shapes.items() if len(own) == rank]
            for a, b in itertools.combinations(names, 2):
                links = [(i, j) for i in range(rank) for j in range(rank) if self._are_tied((a, i), (b, j))]
                is_family = rank > 2 or (len(names) > 2 and len({self._shapes[own] for own in names}) == 1)
                if not (is_family and links) or any(i != j for i, j in links):
                    continue
                for i in range(rank):
                    first, second = self._group_of((a, i)), self._group_of((b, i))
                    if not (first and second) or first == second or self._sizes[a, i] != self._sizes[b, i]:
                        continue
                    if not self._are_crossed(first, second) and self._scaled(first | second):
                        self._join(first, second)
                        self.multiples += self._meant_to_differ([first, second], i)

    def _meant_to_differ(self, groups: list[Group], place: int) -> list[Group]:
        shaping = [own for own in groups if self._outputs(own) != self._outputs(frozenset())]
        # Tensors that each have results of their own, as q and k in a rotation, still share their batch.
        if place == 0 and shaping == groups:
            return []
        # Indices fit a second cache with longer pages too.
        return shaping if self._has_indices else groups

    def _are_tied(self, a: Dimension, b: Dimension) -> bool:
        return b in (self._group_of(a) or ())

    @staticmethod
    def _are_crossed(a: Group, b: Group) -> bool:
        """As the rows and columns of a bias that is added to a product."""
        return not {name for name, _ in a}.isdisjoint(name for name, _ in b)

    def _tie_unread(self, name: str) -> None:
        """It may be a buffer for a result, so all that is as long as it stays so."""
        for number, size in enumerate(self._shapes[name]):
            alike = [group for group in self.groups if any(self._sizes[own] == size for own in group)]
            if alike:
                self.groups = [own for own in self.groups if own not in alike]
                self.groups.append(frozenset([(name, number)]).union(*alike))
            elif size > 1:
                self.unexplained.append((name, number))

    def named(self) -> NamedAxes:
        """Each axis is called after the first of its shortest dimensions."""
        labels = {own: label_of(self._first(group)) for group in self.groups for own in group}
        return {name: [labels.get((name, i)) for i in range(len(own))] for name, own in self._shapes.items()}


def label_of(dimension: Dimension) -> str:
    return f"{dimension[0]}.shape[{dimension[1]}]"


def least_step(lengths: list[int]) -> int:
    """For the shortest of them, so that all keep their ratios."""
    return min(lengths) // math.gcd(*lengths) if min(lengths) else 1
