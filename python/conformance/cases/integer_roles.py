"""Finds what each integer input means to the reference, by following it through the recorded steps."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from conformance.cases import integers
from conformance.cases.integers import Limit, Role
from conformance.cases.probing import Prober
from conformance.tracing.axes import Dimension, Shapes, dimensions_of, shapes_of
from conformance.tracing.host_mode import Tensors
from conformance.tracing.indices import INDEX_ARGUMENTS, Indexing, indexings_in
from conformance.tracing.program import Place, Program, Step, places_in
from conformance.values.roles import CASTS, MOVES

_ORDERS = ("lt", "le", "gt", "ge")
_MOST_LIMITS_TRIED = 8
# For each storage: the inputs, or the sizes of the aranges, that its integers come from, and whether unchanged.
_Origins = dict[str | int, bool]


@dataclass
class _Uses:
    """Of one input."""

    # The axes that it indexes as it is, and whether it indexes any after arithmetic.
    indexed: list[Indexing] = field(default_factory=list)
    is_computed_index: bool = False
    is_written_through: bool = False
    # The sizes of the aranges that it is compared with, each with its margin, if that is known.
    masked: list[tuple[int, int | None]] = field(default_factory=list)
    # The negative value that it is tested for.
    mark: int | None = None
    is_label: bool = False
    is_read: bool = False
    is_summed: bool = False
    is_unknown_index: bool = False
    is_used: bool = False


def _is_integer(dtype: Any) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex or dtype == torch.bool)


def _overwrites(step: Step, indexing: Indexing) -> bool:
    """Whether an index that comes twice leaves the result open."""
    if step.arguments.get("accumulate") or step.arguments.get("reduce"):
        return False
    if step.name == "scatter":
        return "src" in step.arguments and (indexing.indices.shape or (1,))[indexing.axis] > 1
    return "index_put" in step.name or step.name == "index_copy"


def _mark_in(comparison: str, number: int) -> int | None:
    if comparison in ("eq", "ne"):
        return number if number < 0 else None
    return -1 if number == (0 if comparison in ("lt", "ge") else -1) else None


class _Flow:
    def __init__(self, program: Program) -> None:
        self.uses = {name: _Uses() for name, own in program.inputs.items() if not own.dtype.is_floating_point}
        self._origins: dict[int, _Origins] = {}
        for name in self.uses:
            self._origins.setdefault(program.inputs[name].storage, {})[name] = True
        for step in program.steps:
            self._follow(step)
        for storage in program.read:
            for uses, _ in self._inputs_in(storage):
                uses.is_read = uses.is_used = True
        for place in program.outputs.values():
            for uses, _ in self._inputs_in(place.storage):
                uses.is_used = True

    def _inputs_in(self, storage: int) -> Iterator[tuple[_Uses, bool]]:
        origins = self._origins.get(storage, {})
        return ((self.uses[name], is_same) for name, is_same in origins.items() if isinstance(name, str))

    def _follow(self, step: Step) -> None:
        for place in step.operands:
            for uses, _ in self._inputs_in(place.storage):
                uses.is_used = True
                uses.is_summed |= step.name == "cumsum"
                uses.is_unknown_index |= step.is_foreign and _is_integer(place.dtype)
        indices = self._note_indices(step)
        if step.name in (*_ORDERS, "eq", "ne"):
            self._note_comparison(step)
        origins: _Origins = {step.targets[0].numel(): True} if step.name == "arange" else {}
        only_moves = step.name in MOVES or step.name in CASTS
        for place in [own for own in step.operands if _is_integer(own.dtype) and own not in indices]:
            for name, is_same in self._origins.get(place.storage, {}).items():
                origins[name] = origins.get(name, True) and is_same and only_moves
        # The order that a sort gives is valid whatever its keys.
        for place in step.targets[:1] if step.name not in ("argsort", "argmax", "argmin") else ():
            if _is_integer(place.dtype) or step.name == "arange":
                self._origins[place.storage] = self._origins.get(place.storage, {}) | origins

    def _note_indices(self, step: Step) -> list[Place]:
        indexings = [] if step.is_foreign else indexings_in(step.name, step.arguments)
        if step.name in ("nll_loss_forward", "nll_loss2d_forward"):
            shape = step.arguments["self"].shape
            indexings = [Indexing(step.arguments["target"], shape, min(len(shape) - 1, 1))]
        for indexing in indexings:
            for uses, is_same in self._inputs_in(indexing.indices.storage):
                uses.indexed += [indexing] if is_same else []
                uses.is_computed_index |= not is_same
                uses.is_written_through |= _overwrites(step, indexing)
        given = [own for own in places_in([step.arguments.get(key) for key in INDEX_ARGUMENTS])]
        for place in [own for own in given if _is_integer(own.dtype)] if not indexings else ():
            for uses, _ in self._inputs_in(place.storage):
                uses.is_unknown_index = True
        return given

    def _note_comparison(self, step: Step) -> None:
        sides = [step.arguments["self"], step.arguments["other"]]
        origins = [self._origins.get(own.storage, {}) if isinstance(own, Place) else {} for own in sides]
        for side, place in enumerate(sides):
            counted = {size: own for size, own in origins[1 - side].items() if isinstance(size, int)}
            # `position < length` lets the length be that of the axis, and `position <= last` does not.
            margin = int(step.name not in (("gt", "le"), ("lt", "ge"))[side])
            for uses, is_same in self._inputs_in(place.storage) if isinstance(place, Place) else ():
                if step.name in _ORDERS:
                    uses.masked += [
                        (size, margin if is_same and own else None) for size, own in counted.items()
                    ]
                elif is_same:
                    uses.indexed += [Indexing(place, (size,), 0) for size, own in counted.items() if own]
                uses.is_label |= step.name not in _ORDERS
                if is_same and type(number := sides[1 - side]) is int:
                    uses.mark = _mark_in(step.name, number) or uses.mark


class _Finder:
    def __init__(self, prober: Prober, numbers: Collection[int]) -> None:
        self._prober, self._example, self._numbers = prober, prober.reference.example, numbers
        self._shapes: Shapes = shapes_of(self._example)

    def _products(self, name: str) -> dict[int, list[tuple[int, tuple[Dimension, ...]]]]:
        """The lengths that the other tensors' dimensions make, alone and in pairs."""
        sizes = {own: size for own, size in dimensions_of(self._shapes).items() if own[0] != name and size}
        # Such as pages times their length, or the width of a page table times that.
        pairs = [
            (a, b)
            for a, b in itertools.permutations(sizes, 2)
            if (a[0], a[1] + 1) == b or (a[0] != b[0] and _is_integer(self._example[a[0]].dtype) and a[1] > 0)
        ]
        products: list[tuple[int, tuple[Dimension, ...]]] = [(1, (own,)) for own in sizes]
        products += [(1, pair) for pair in pairs]
        products += [(number, (own,)) for number in self._numbers for own in sizes]
        found: dict[int, list[tuple[int, tuple[Dimension, ...]]]] = {}
        for factor, dimensions in products:
            found.setdefault(factor * math.prod(sizes[own] for own in dimensions), []).append(
                (factor, dimensions)
            )
        return found

    def _total_of(self, name: str, length: int) -> Limit:
        """Segments divide the first axis that fits, since tokens come before heads and features."""
        fitting = [
            own for own, size in dimensions_of(self._shapes).items() if size == length and own[0] != name
        ]
        first = min(number for _, number in fitting)
        return Limit(tuple((1, (own,)) for own in fitting if own[1] == first))

    def _limit_of(self, name: str, length: int) -> Limit:
        return Limit(tuple(self._products(name).get(length, [(length, ())])))

    def _limit_in(self, name: str, indexing: Indexing) -> Limit:
        alike = [own for own, shape in self._shapes.items() if shape == indexing.shape and own != name]
        exact = tuple((1, ((own, indexing.axis),)) for own in alike)
        return Limit(exact) if exact else self._limit_of(name, indexing.shape[indexing.axis])

    def _probed_limit(self, name: str, largest: int) -> tuple[Limit, int] | None:
        """With its margin: the first length beyond which the reference rejects a value."""

        def accepts(value: int) -> bool:
            filled = torch.full_like(
                self._example[name], min(value, torch.iinfo(self._example[name].dtype).max)
            )
            return self._prober.recorded(self._example | {name: filled}) is not None

        lengths = sorted(own for own in self._products(name) if own >= largest)[:_MOST_LIMITS_TRIED]
        length = next((own for own in lengths if not accepts(own + 1)), None)
        margin = next(
            (own for own in (0, 1) if length and length - own >= largest and accepts(length - own)), None
        )
        return None if length is None or margin is None else (self._limit_of(name, length), margin)

    def _form_of_segments(self, name: str, uses: _Uses) -> tuple[str, list[int]]:
        """With the segments' lengths."""
        own = self._example[name].long()
        totals = {size for (other, _), size in dimensions_of(self._shapes).items() if other != name}
        if own.dim() != 1 or own.min() < 0 or not (uses.is_read or uses.masked or uses.is_computed_index):
            return "", []
        if len(own) > 1 and own[0] == 0 and int(own[-1]) in totals and own.diff().min() >= 0:
            return integers.OFFSETS, own.diff().tolist()
        for other in [tensor.long() for tensor in self._example.values() if _is_integer(tensor.dtype)]:
            is_alike = other.shape == own.shape and int(other.sum()) in totals
            if is_alike and own.equal(other.cumsum(0) - other):
                return integers.STARTS, other.tolist()
        if int(own.sum()) not in totals or any(margin is not None for _, margin in uses.masked):
            return "", []
        # Lengths may add up to an axis by chance. Then one more is still valid.
        longer = self._example[name].clone()
        longer[own.argmin()] += 1
        are_counts = uses.is_summed or self._prober.recorded(self._example | {name: longer}) is None
        return (integers.COUNTS, own.tolist()) if are_counts else ("", [])

    def role_of(self, name: str, uses: _Uses) -> Role:
        tensor = self._example[name]
        if tensor.dtype == torch.bool:
            return Role(integers.DATA if uses.is_used else integers.KEPT, 0, 1)
        if not uses.is_used or uses.is_unknown_index or tensor.numel() == 0:
            return Role(integers.KEPT)
        least, largest, limits = int(tensor.long().min()), int(tensor.long().max()), torch.iinfo(tensor.dtype)
        form, lengths = self._form_of_segments(name, uses)
        if form:
            # A number such as max_seqlen may be meant to bound them.
            longest = max(lengths) if max(lengths) in self._numbers else limits.max
            return Role(form, 0, longest, self._total_of(name, sum(lengths)))
        if uses.indexed or uses.is_computed_index or uses.masked or uses.is_read:
            return self._bounded_role(name, uses, least, largest)
        if uses.is_label:
            return Role(integers.LABELS, least, largest)
        # The least of 32 or 64 bits ends the process when it is divided by -1.
        return Role(integers.DATA, limits.min + (limits.min < -(2**15)), min(limits.max, 2**63 - 1))

    def _bounded_role(self, name: str, uses: _Uses, least: int, largest: int) -> Role:
        tensor = self._example[name]
        bounds = [(self._limit_in(name, own), 1) for own in uses.indexed]
        masked = [(size, own) for size, own in uses.masked if size >= largest]
        for size, margin in masked:
            bounds.append((self._limit_of(name, size), min(size - largest, 1 if margin is None else margin)))
        if not bounds or uses.is_computed_index:
            bounds += filter(None, [self._probed_limit(name, largest)])
        bounds = [(limit, margin) for limit, margin in bounds if limit.at(self._shapes) - margin >= largest]
        if not bounds:
            is_ordered = tensor.dim() == 1 and bool((tensor.long().diff() >= 0).all())
            is_delicate = uses.is_written_through or (uses.is_read and is_ordered)
            return Role(integers.KEPT if is_delicate else integers.LABELS, least, largest)
        _, margin = min(bounds, key=lambda bound: bound[0].at(self._shapes) - bound[1])
        limit = Limit(tuple(dict.fromkeys(own for limit, _ in bounds for own in limit.products)))
        role = Role(integers.LENGTHS, min(least, 1), torch.iinfo(tensor.dtype).max, limit, margin)
        if uses.indexed or uses.is_written_through or (margin and not masked):
            return _as_indices(role, tensor, uses)
        # Arithmetic may need a least length, as when a causal mask subtracts the number of queries.
        is_computed = any(own is None for _, own in masked)
        return replace(
            role,
            least=least if is_computed else role.least,
            most=largest if largest in self._numbers else role.most,
        )


def _are_distinct(rows: Any) -> bool:
    ranked = rows.long().sort().values
    return not ((ranked.diff() == 0) & (ranked[..., 1:] >= 0)).any()


def _as_indices(role: Role, tensor: Any, uses: _Uses) -> Role:
    """What Python does with an index is not seen, so there the example's word is taken for it."""
    distinct = (
        "everywhere" if _are_distinct(tensor.reshape(-1)) else "in rows" if _are_distinct(tensor) else ""
    )
    if uses.is_written_through and not distinct:
        return replace(role, kind=integers.KEPT)
    is_needed = uses.is_written_through or (uses.is_read and not uses.indexed)
    mark = uses.mark if tensor.dtype.is_signed else None
    return replace(role, kind=integers.INDICES, least=0, distinct=distinct if is_needed else "", mark=mark)


def roles_of_integers(prober: Prober, numbers: Collection[int]) -> dict[str, Role]:
    """`numbers` are the call's integer arguments."""
    finder = _Finder(prober, numbers)
    return {name: finder.role_of(name, uses) for name, uses in _Flow(prober.program).uses.items()}


def with_verified_limit(
    name: str, role: Role, prober: Prober, shapes: Shapes, doubled: Iterable[Tensors]
) -> Role:
    """Several products of dimensions may fit the example by chance.

    Each of `doubled` has one axis twice as long as `shapes` say, and shows whether the limit follows it.
    """
    if role.limit is None or role.is_of_segments:
        return role
    products, usual = role.limit.products, role.limit.at(shapes)
    for tensors in doubled:
        lengths = {own: Limit((own,)).at(shapes_of(tensors)) for own in products}
        if len(set(lengths.values())) < 2:
            continue
        beyond = torch.full_like(tensors[name], min(usual + 1 - role.margin, role.most))
        found = prober.recorded(tensors | {name: beyond})
        sizes = [size for size, _ in _Flow(found[0]).uses[name].masked] if found else []
        has_grown = found is not None and usual not in sizes
        products = tuple(own for own in products if (lengths[own] > usual) == has_grown)
    return replace(role, limit=Limit(products))
