"""Finds the role of each integer input: from what the reference does with it, and from what it rejects."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import torch

from conformance.cases import integers
from conformance.cases.integer_flow import Uses, is_integer, uses_in
from conformance.cases.integers import Limit, Role
from conformance.cases.probing import Prober
from conformance.tracing.axes import Dimension, Shapes, dimensions_of, shapes_of
from conformance.tracing.host_mode import Tensors
from conformance.tracing.indices import Indexing

_MOST_LIMITS_TRIED = 8
# So many zeros and ones, and nothing else, are a mask.
_FEWEST_OF_A_MASK = 8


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
            if (a[0], a[1] + 1) == b or (a[0] != b[0] and is_integer(self._example[a[0]].dtype) and a[1] > 0)
        ]
        products: list[tuple[int, tuple[Dimension, ...]]] = [(1, (own,)) for own in sizes]
        products += [(1, pair) for pair in pairs]
        products += [(number, (own,)) for number in self._numbers for own in sizes if number > 1]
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

    def _form_of_segments(self, name: str, uses: Uses) -> tuple[str, list[int]]:
        """With the segments' lengths."""
        own = self._example[name].long()
        totals = {size for (other, _), size in dimensions_of(self._shapes).items() if other != name}
        if (
            own.dim() != 1
            or own.min() < 0
            or not (uses.is_read or uses.masked or uses.is_computed_index or uses.starts_bags)
        ):
            return "", []
        if _are_offsets(own) and int(own[-1]) in totals:
            return integers.OFFSETS, own.diff().tolist()
        if uses.starts_bags:
            total = max(tensor.numel() for tensor in self._example.values() if is_integer(tensor.dtype))
            return (
                (integers.STARTS, own.diff(append=torch.tensor([total])).tolist())
                if total in totals
                else ("", [])
            )
        for other in [tensor.long() for tensor in self._example.values() if is_integer(tensor.dtype)]:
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

    def role_of(self, name: str, uses: Uses) -> Role:
        tensor = self._example[name]
        if tensor.dtype == torch.bool:
            return Role(integers.DATA if uses.is_used else integers.KEPT, 0, 1)
        if not uses.is_used or uses.is_unknown or tensor.numel() == 0:
            return Role(integers.KEPT)
        least, largest, limits = int(tensor.long().min()), int(tensor.long().max()), torch.iinfo(tensor.dtype)
        form, lengths = self._form_of_segments(name, uses)
        if form:
            return Role(form, 0, limits.max, self._total_of(name, sum(lengths)))
        if uses.starts_bags:
            return Role(integers.KEPT)
        if uses.choices > largest:
            uses.indexed.append(Indexing(None, (uses.choices,), 0))
        if uses.is_sorted and tensor.dim() and (tensor.sort().values == torch.arange(tensor.shape[-1])).all():
            return Role(
                integers.INDICES, 0, limits.max, Limit(((1, ((name, tensor.dim() - 1),)),)), 1, "in rows"
            )
        if uses.indexed or uses.is_computed_index or uses.masked or uses.is_read:
            return self._bounded_role(name, uses, least, largest)
        if uses.is_label:
            known = [own for own in (least, largest, *uses.labels) if limits.min <= own < limits.max]
            return Role(
                integers.LABELS,
                min(known, default=least),
                max([*known, largest, min(known, default=least) + 1]),
            )
        if least >= 0 and largest == 1 and tensor.numel() >= _FEWEST_OF_A_MASK:
            return Role(integers.LABELS, 0, 1)
        # The least of 32 or 64 bits ends the process when it is divided by -1.
        return Role(integers.DATA, limits.min + (limits.min < -(2**15)), min(limits.max, 2**63 - 1))

    def _bounded_role(self, name: str, uses: Uses, least: int, largest: int) -> Role:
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
        if not uses.indexed and len(tensor.shape) == 1 and len(tensor) > 2 and _are_offsets(tensor.long()):
            # They end before their axis does, which is padded.
            total = limit.at(self._shapes)
            if total not in dimensions_of(self._shapes).values():
                return replace(role, kind=integers.KEPT)
            return Role(integers.OFFSETS, 0, role.most, self._total_of(name, total), total - largest)
        if uses.indexed or uses.is_written_through or (margin and not masked):
            # Only a kernel that is told of a target to ignore can be expected to.
            uses.mark = uses.ignored if uses.ignored in self._numbers else uses.mark
            return _as_indices(role, tensor, uses)
        # Arithmetic may need a least length, as when a causal mask subtracts the number of queries.
        if any(own is None for _, own in masked):
            return replace(role, least=least)
        # Attention over nothing has no right answer.
        empty = self._prober.recorded(self._example | {name: torch.zeros_like(tensor)})
        takes_zero = empty is not None and all(own.double().isfinite().all() for own in empty[1].values())
        return replace(role, mark=0 if takes_zero else None)


def _are_offsets(own: Any) -> bool:
    return bool(len(own) > 1 and own[0] == 0 and own.diff().min() >= 0)


def _are_distinct(rows: Any) -> bool:
    ranked = rows.long().sort().values
    return not ((ranked.diff() == 0) & (ranked[..., 1:] >= 0)).any()


def _as_indices(role: Role, tensor: Any, uses: Uses) -> Role:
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
    return {name: finder.role_of(name, uses) for name, uses in uses_in(prober.program).items()}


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
        uses = uses_in(found[0])[name] if found else Uses()
        sizes = [
            uses.choices,
            *(size for size, _ in uses.masked),
            *(own.shape[own.axis] for own in uses.indexed),
        ]
        has_grown = found is not None and usual not in sizes
        products = tuple(own for own in products if (lengths[own] > usual) == has_grown)
    return replace(role, limit=Limit(products))
