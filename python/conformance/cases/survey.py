"""Learns from the reference what may vary in its example. Only the process that has the reference can."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from conformance.cases import integers
from conformance.cases.integer_roles import roles_of_integers, with_verified_limit
from conformance.cases.integers import Role
from conformance.cases.layouts import Layouts
from conformance.cases.other_calls import OtherCalls
from conformance.cases.probing import Answer, Prober
from conformance.cases.recipe import Attributes, Recipe, listed
from conformance.cases.scalars import Scalars
from conformance.cases.sizes import SizeChooser, Traits
from conformance.cases.ties import Ties, least_step
from conformance.cases.variations import Ranges, Variations
from conformance.tracing.arguments import DefinitionError
from conformance.tracing.axes import Axes, Dimension, NamedAxes, Shapes, Sizes, dimensions_of, shapes_of
from conformance.tracing.program import ATTENTION, PRODUCTS, Program, places_in
from conformance.tracing.reference import Reference
from conformance.values.long_sums import LONG_SUM, length_of_long_sums

_PROBE = Recipe("probe")


@dataclass(frozen=True)
class Declared:
    """What the user says of the kernel's domain."""

    # None to infer them.
    axes: NamedAxes | None = None
    keep: Collection[str] = ()
    ranges: Ranges = field(default_factory=dict)
    seed: int = 0
    overwrites: Collection[str] = ()


def _has_unknown_code(program: Program) -> bool:
    """A library's operator may trust its caller with shapes, so trying others could end this process."""
    defined_in_python = torch._library.custom_ops.OPDEFS
    return any(own.is_foreign and own.operator.name() not in defined_in_python for own in program.steps)


class Survey:
    """`program` is the reference's on its example. Raises DefinitionError."""

    def __init__(self, reference: Reference, program: Program, layouts: Layouts, declared: Declared) -> None:
        self.prober, self.program, self.declared = Prober(reference, program), program, declared
        # What is left as it is though the user has not asked for that, for the reader of a pass.
        self.gaps: list[str] = []
        self._example, self._shapes = reference.example, shapes_of(reference.example)
        self._refuse_bad_ranges(reference.callee.scalars())
        self.scalars = Scalars(self.prober, declared.keep, declared.ranges)
        self.other_calls = OtherCalls(self.prober, self.scalars, declared.keep)
        # Dimensions that are also tried at twice the size of their axis.
        self.multiples: list[tuple[Dimension, ...]] = []
        kept_views = [layouts.views[name] for name in declared.keep if name in layouts.views]
        self._kept = {
            name for name in self._example if name in declared.keep or layouts.views.get(name) in kept_views
        }
        free = [name for name, own in self._example.items() if own.is_floating_point() and own.numel()]
        roles = self._roles()
        self.variations = Variations(
            layouts,
            Axes(self._shapes, {}),
            tuple(name for name in free if name not in self._kept),
            roles,
            declared.seed,
            declared.ranges,
            {name: self._first_like(name, roles) for name in roles},
            self._searched(),
        )
        offsets = [name for name, role in roles.items() if role.kind == integers.OFFSETS]
        # The reference takes an index twice, and there may be too few to choose from.
        self.variations.roles = {name: replace(role, distinct="") for name, role in roles.items()}
        self._usual = self._first_answer() if declared.axes != {} and not _has_unknown_code(program) else None
        self._roomy: list[Dimension] = []
        named = declared.axes if declared.axes is not None else self._inferred_axes(offsets)
        self.variations.axes = axes = Axes(self._shapes, named, offsets)
        for name, role in roles.items():
            doubled = (
                self.variations.make(replace(_PROBE, sizes={axis: 2 * size}))
                for axis, size in axes.sizes.items()
            )
            roles[name] = with_verified_limit(name, role, self.prober, self._shapes, filter(None, doubled))
            self.variations.roles[name] = replace(roles[name], distinct="")
        traits = {axis: self._traits_of(axis) for axis in axes.sizes}
        self.variations.roles = roles
        # A workspace grows no faster than the work.
        axes.give_room(self._roomy, {axis: max(round(own.growth), 1) for axis, own in traits.items()})
        self.sizes = SizeChooser(
            axes, traits, self._usual.cost if self._usual else 0, self.variations.may_grow
        )
        self.group_sizes = dict(self._group_sizes())
        varied = {*(name for name, _ in self.group_sizes), *self.scalars.of_other_calls}
        if unvaried := [name for name, own in self.scalars.others.items() if not own and name not in varied]:
            self.gaps.insert(0, f"other values of {listed(unvaried, 4)}")
        dense = [name for name in self.variations.never_zero if self._example[name].numel() > LONG_SUM]
        if dense and length_of_long_sums(program):
            self.gaps.append(f"mostly zeros in {listed(dense, 4)} (outside its range)")
        # An argument such as max_seqlen, by its name, and the input whose lengths it bounds.
        self._bounds = {
            number: name
            for number, value in self.scalars.unused.items()
            for name, role in roles.items()
            if role.limit
            and role.kind not in (integers.INDICES, integers.KEPT)
            and value == self._longest_in(name, role)
        }

    def _group_sizes(self) -> Iterator[tuple[tuple[str, int], tuple[Dimension, ...]]]:
        """Integers that can be halved if tensors such as scales get twice as long, with those dimensions."""
        alike: dict[object, list[Dimension]] = {}
        for name, number in dimensions_of(self._shapes) if self._usual else ():
            alike.setdefault((self._shapes[name], number), []).append((name, number))
        for name, value in self.scalars.integers.items():
            is_stuck = self.scalars.others.get(name) == [] and name not in (
                *self.scalars.unused,
                *self.declared.ranges,
            )
            for dimensions in (
                map(tuple, alike.values()) if is_stuck and value >= 4 and value % 2 == 0 else ()
            ):
                tensors = self.variations.make(
                    replace(_PROBE, sizes=self.sizes.smaller(), doubled=dimensions)
                )
                if (
                    tensors
                    and self.prober.recorded(tensors, {name: value // 2})
                    and not self.prober.recorded(tensors)
                ):
                    yield (name, value // 2), dimensions
                    break

    def _longest_in(self, name: str, role: Role) -> int:
        lengths = self._meaning_of(name, role)
        return int(lengths.max()) if lengths.numel() else 0

    def bounds_at(self, sizes: Sizes) -> Attributes:
        """For a case with other lengths than the example's."""
        shapes, roles = self.variations.axes.shapes_at(sizes), self.variations.roles
        return {number: roles[name].most_at(shapes) for number, name in self._bounds.items()}

    def _searched(self) -> tuple[str, ...]:
        places = [
            step.arguments.get(key)
            for step in self.program.steps
            for key in ("sorted_sequence", "boundaries")
        ]
        storages = {own.storage for own in places_in(places)}
        return tuple(name for name, own in self.program.inputs.items() if own.storage in storages)

    def _refuse_bad_ranges(self, scalars: Mapping[str, float]) -> None:
        for name in self.declared.ranges.keys() & {*self._example, *scalars}:
            least, most = self.declared.ranges[name]
            given = torch.as_tensor(self._example.get(name, scalars.get(name)), dtype=torch.float64)
            if not ((given >= least) & (given <= most)).all():
                raise DefinitionError(
                    f"ranges gives {least} to {most} for {name}, and the example's is outside that"
                )

    def _roles(self) -> dict[str, Role]:
        roles = roles_of_integers(self.prober, set(self.scalars.integers.values()))
        # One that the reference ignores may be a workspace, or a summary of the others, made for the kernel.
        unread = [name for name in roles if self._is_unread(name) and name not in self._kept]
        workspaces = [
            name for name in unread if name in self.declared.overwrites or not self._example[name].any()
        ]
        roles |= dict.fromkeys(workspaces, Role(integers.WORKSPACE))
        has_summary = unread != workspaces
        for name, role in roles.items():
            if name in self.declared.ranges and not role.is_of_segments:
                least, most = self.declared.ranges[name]
                if role.kind in (integers.KEPT, integers.LABELS) and role.limit is None:
                    limits = torch.iinfo(self._example[name].dtype)
                    role = Role(integers.DATA, limits.min, limits.max)
                role = replace(role, mark=role.mark if role.mark is not None and role.mark >= least else None)
                role = replace(
                    role, least=math.ceil(max(role.least, least)), most=math.floor(min(role.most, most))
                )
            elif name not in self._kept and (
                role.kind == integers.KEPT
                or (has_summary and role.kind not in (integers.DATA, integers.WORKSPACE))
            ):
                self.gaps.append(f"other values of {name}")
                role = replace(role, kind=integers.KEPT)
            roles[name] = replace(role, kind=integers.KEPT) if name in self._kept else role
        return roles

    def _is_unread(self, name: str) -> bool:
        return self.program.inputs[name].storage not in self.program.used

    def _meaning_of(self, name: str, role: Role) -> Any:
        """Its values, and of segments their lengths."""
        tensor = self._example[name].long()
        if role.kind == integers.STARTS:
            return tensor.diff(append=torch.tensor([role.most_at(self._shapes)]))
        return tensor.diff() if role.kind == integers.OFFSETS else tensor

    def _first_like(self, name: str, roles: dict[str, Role]) -> str:
        def meaning(own: str) -> Any:
            return roles[own].is_of_segments or roles[own].kind, self._meaning_of(own, roles[own]).tolist()

        is_structure = roles[name].kind not in (integers.DATA, integers.KEPT)
        return next(own for own in roles if own == name or (is_structure and meaning(own) == meaning(name)))

    def _answer_at(self, shapes: Shapes) -> Answer | None:
        totals = [own.limit for own in self.variations.roles.values() if own.limit and own.is_of_segments]
        # Segments fill all the tensors that they divide.
        if any(len({shapes[name][number] for name, number in own.dimensions}) > 1 for own in totals):
            return None
        if not self.prober.needs_values:
            return self.prober.answer(self.prober.hollow(shapes))
        tensors = self.variations.at_shapes(shapes, _PROBE, draws_floats=self.program.reads_values)
        return None if tensors is None else self.prober.answer(tensors)

    def _first_answer(self) -> Answer | None:
        if (answer := self._answer_at(self._shapes)) is None:
            # Not every operator can tell its results' shapes without elements.
            self.prober.needs_values = not self.prober.needs_values
            answer = self._answer_at(self._shapes)
        return answer

    def _inferred_axes(self, offsets: list[str]) -> NamedAxes:
        roles, sizes = self.variations.roles, dimensions_of(self._shapes)
        kept = self._kept | {name for name, role in roles.items() if role.kind == integers.KEPT}
        # Nothing says what these would hold at another size, or which axes they refer to.
        is_opaque = any(roles[name].limit is None and name not in self._kept for name in kept & roles.keys())
        if self._usual is None or is_opaque:
            self.gaps.append("other sizes, unless axes names them")
            return {}
        fixed: set[Dimension] = {
            own for own, size in sizes.items() if own[0] in kept or self.scalars.speaks_of(size)
        }
        fixed = fixed.union(
            *(role.limit.dimensions for name, role in roles.items() if name in kept and role.limit)
        )
        ties = Ties(
            self._shapes,
            self._answer_at,
            fixed,
            offsets,
            self.program.has_indices or self.program.reads_values,
        )
        if fixed != sizes.keys():
            ties.infer([name for name in self._example if self._is_unread(name)])
        varied = frozenset().union(*ties.groups)
        # A table that is kept holds nothing for a longer axis. A workspace can be given more room.
        self.variations.may_grow = all(name not in kept for name, _ in ties.unexplained)
        self._roomy = ties.unexplained if self.variations.may_grow else []
        multiples = [tuple(sorted(own)) for own in dict.fromkeys(ties.multiples) if own <= varied]
        self.multiples = multiples if self.variations.may_grow else []
        return ties.named()

    def _traits_of(self, axis: str) -> Traits:
        axes, usual = self.variations.axes, self._usual
        size, least = axes.sizes[axis], least_step(axes.lengths_of(axis))

        def answer_at(own: int) -> Answer | None:
            return self._answer_at(axes.shapes_at({axis: own}))

        doubled = answer_at(2 * size) if usual else None
        if usual is None or doubled is None:
            if len(set(axes.lengths_of(axis))) > 1:
                raise DefinitionError(f"the axis {axis!r} has the sizes {sorted(set(axes.lengths_of(axis)))}")
            return Traits()
        steps = [own for own in range(least, min(size, 1024), least) if size % own == 0]
        step = next((own for own in steps if answer_at(size + own)), size or 1)
        is_looped = doubled.steps >= usual.steps + size
        growth = math.log2(max(doubled.cost, 1) / max(usual.cost, 1))
        # By broadcasting, a reference may take a size of 1 that means nothing.
        alone = answer_at(1) if least == 1 and (size <= 2 or answer_at(2)) else None
        takes_one = alone is not None and all(
            all(own) or not all(usual.outputs[name]) for name, own in alone.outputs.items()
        )
        return Traits(step, max(growth, 0), is_looped, takes_one, self._longest(axis, is_looped))

    def _longest(self, axis: str, is_looped: bool) -> int:
        """Kernels that chain products hold a whole row of each in one tile, and would compile for minutes."""
        products = sum(2 * (step.name == ATTENTION) + (step.name in PRODUCTS) for step in self.program.steps)
        is_last = self.variations.axes.is_last(axis)
        if is_looped or (is_last and products > 1):
            return 129
        # So do recurrences with their state.
        if is_last and self.prober.reference.is_loop:
            return 256
        return 1025 if products else 4097 if is_last else 2049
