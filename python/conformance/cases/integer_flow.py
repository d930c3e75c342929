"""Follows each integer input through the recorded steps, and notes what is done with it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from conformance.tracing.indices import INDEX_ARGUMENTS, KNOWN_INDEXERS, Indexing, indexings_in
from conformance.tracing.program import PRODUCTS, Place, Program, Step, places_in
from conformance.values.roles import CASTS, MOVES

_ORDERS = ("lt", "le", "gt", "ge")
_OTHERS = """
    sum prod mean cumsum cumprod argmax argmin any all count_nonzero isin searchsorted bucketize _int_mm
    floor_divide rsub nll_loss_forward nll_loss2d_forward _embedding_bag _embedding_bag_forward_only
    __lshift__ __rshift__ bitwise_left_shift bitwise_right_shift
    """.split()  # noqa: SIM905
# Where integers come from, inputs by their names and aranges by their sizes, and whether they are unchanged.
_Origins = dict[str | int, bool]


@dataclass
class Uses:
    """Of one input."""

    # The axes that it indexes as it is, and whether it indexes any after arithmetic.
    indexed: list[Indexing] = field(default_factory=list)
    is_computed_index: bool = False
    is_written_through: bool = False
    # The sizes of the aranges that it is compared with, each with its margin, if that is known.
    masked: list[tuple[int, int | None]] = field(default_factory=list)
    # The negative value that it is tested for.
    mark: int | None = None
    # The target that a loss ignores.
    ignored: int | None = None
    # The numbers that it is tested to equal.
    labels: set[int] = field(default_factory=set)
    is_label: bool = False
    is_sorted: bool = False
    starts_bags: bool = False
    is_read: bool = False
    is_summed: bool = False
    is_unknown: bool = False
    is_used: bool = False

    @property
    def choices(self) -> int:
        """Their number, if it is tested against each from 0 on, as in a loop over experts."""
        count = sum(own >= 0 for own in self.labels)
        return count if count > 1 and self.labels >= set(range(count)) else 0


def is_integer(dtype: Any) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex or dtype == torch.bool)


def _overwrites(step: Step, indexing: Indexing) -> bool:
    """Whether an index that comes twice leaves the result open."""
    if step.arguments.get("accumulate") or step.arguments.get("reduce"):
        return False
    if step.name == "scatter":
        return "src" in step.arguments and (indexing.indices.shape or (1,))[indexing.axis] > 1
    return "index_put" in step.name or step.name == "index_copy"


def _is_understood(step: Step) -> bool:
    """Any other may take its integers for pivots or sizes, and trust them."""
    tags = () if step.is_foreign else step.operator.tags
    is_listed = step.name in (*MOVES, *CASTS, *PRODUCTS, *KNOWN_INDEXERS, *_OTHERS) and not step.is_foreign
    return is_listed or torch.Tag.pointwise in tags or torch.Tag.dynamic_output_shape in tags


def _mark_in(comparison: str, number: int) -> int | None:
    if comparison in ("eq", "ne"):
        return number if number < 0 else None
    return -1 if number == (0 if comparison in ("lt", "ge") else -1) else None


class _Flow:
    def __init__(self, program: Program) -> None:
        self.uses = {name: Uses() for name, own in program.inputs.items() if not own.dtype.is_floating_point}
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

    def _inputs_in(self, storage: int) -> Iterator[tuple[Uses, bool]]:
        origins = self._origins.get(storage, {})
        return ((self.uses[name], is_same) for name, is_same in origins.items() if isinstance(name, str))

    def _follow(self, step: Step) -> None:
        for place in step.operands:
            for uses, _ in self._inputs_in(place.storage):
                uses.is_used = True
                uses.is_summed |= step.name == "cumsum"
                uses.is_sorted |= step.name == "sort"
                uses.is_unknown |= is_integer(place.dtype) and not _is_understood(step)
                # Such as a polynomial's degree, which is a number of steps.
                uses.is_label |= step.name.startswith("special_")
        indices = self._note_indices(step)
        if step.name in (*_ORDERS, "eq", "ne"):
            self._note_comparison(step)
        origins: _Origins = {step.targets[0].numel(): True} if step.name == "arange" else {}
        only_moves = step.name in MOVES or step.name in CASTS
        for place in [own for own in step.operands if is_integer(own.dtype) and own not in indices]:
            for name, is_same in self._origins.get(place.storage, {}).items():
                origins[name] = origins.get(name, True) and is_same and only_moves
        # Later results, such as the order that a sort gives, are valid whatever the operands hold.
        for place in step.targets[:1] if step.name not in ("argsort", "argmax", "argmin") else ():
            if is_integer(place.dtype) or step.name == "arange":
                self._origins[place.storage] = self._origins.get(place.storage, {}) | origins

    def _note_indices(self, step: Step) -> list[Place]:
        indexings = [] if step.is_foreign else indexings_in(step.name, step.arguments)
        if step.name in ("nll_loss_forward", "nll_loss2d_forward"):
            shape = step.arguments["self"].shape
            indexings = [Indexing(step.arguments["target"], shape, min(len(shape) - 1, 1))]
            for uses, _ in self._inputs_in(indexings[0].indices.storage):
                uses.ignored = step.arguments["ignore_index"]
        if step.name in ("_embedding_bag", "_embedding_bag_forward_only"):
            indexings = [Indexing(step.arguments["indices"], step.arguments["weight"].shape, 0)]
            for uses, _ in self._inputs_in(step.arguments["offsets"].storage):
                uses.starts_bags = True
        for indexing in indexings:
            for uses, is_same in self._inputs_in(indexing.indices.storage):
                uses.indexed += [indexing] if is_same else []
                uses.is_computed_index |= not is_same
                uses.is_written_through |= _overwrites(step, indexing)
        given = list(places_in([step.arguments.get(key) for key in INDEX_ARGUMENTS]))
        for place in [own for own in given if is_integer(own.dtype)] if not indexings else ():
            for uses, _ in self._inputs_in(place.storage):
                uses.is_unknown = True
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
                    uses.labels |= set() if step.name in _ORDERS else {number}


def uses_in(program: Program) -> dict[str, Uses]:
    return _Flow(program).uses
