"""Finds the products that a tensor core takes as they are, since their factors have at most 16 bits."""

from __future__ import annotations

import functools
from collections.abc import Collection

from conformance.tracing.program import ATTENTION, HALVES, PRODUCTS, Place, Program, Step
from conformance.values.roles import CASTS, SOFTMAXES, floats_in, is_float, rounds_nothing, sources_of

# A tensor core has no use for one pair of vectors.
_FACTORS = {name: own for name, own in PRODUCTS.items() if name not in ("dot", "vdot")} | {
    ATTENTION: ("query", "key", "value"),
    "convolution_backward": ("grad_output", "weight", "input"),
}


@functools.lru_cache(maxsize=16)
def narrow_products(program: Program) -> frozenset[Step]:
    # The storages of a wider type that hold only such values at the present step.
    widened: set[int] = set()

    def fits(place: Place) -> bool:
        is_widened = place.storage in widened and place.dtype == program.storages[place.storage].dtype
        return is_widened or place.dtype in HALVES or place.dtype.itemsize == 1

    def gives_such_values(step: Step) -> bool:
        if step.name in SOFTMAXES:
            # A kernel may round its weights to the inputs' type.
            return bool(program.half_types)
        if step.name in CASTS:
            return all(map(fits, [*sources_of(step), *step.written]))
        is_moved = rounds_nothing(step.name, step.arguments) and not any(floats_in(step))
        return is_moved and all(fits(own) for own in step.operands if is_float(own.dtype))

    found = set()
    for step in program.steps:
        if step.name in _FACTORS and all(fits(step.arguments[key]) for key in _FACTORS[step.name]):
            found.add(step)
        targets = {own.storage for own in step.targets if is_float(own.dtype)}
        if gives_such_values(step):
            # A write may leave other values beside its own.
            widened |= targets - {own.storage for own in step.written}
        else:
            widened -= targets
    return frozenset(found)


def products_with_a_factor_among(program: Program, inputs: Collection[str]) -> set[Step]:
    """Those whose long sums get a zero term for each zero in one of these inputs."""
    copies = {place.storage for name, place in program.inputs.items() if name in inputs}
    found = set()
    for step in program.steps:
        # Attention sums over its keys, whatever the query.
        factors = ("value",) if step.name == ATTENTION else _FACTORS.get(step.name, ())
        if any(step.arguments[key].storage in copies for key in factors):
            found.add(step)
        is_copy = step.name in ("_to_copy", "clone") and step.arguments["self"].storage in copies
        targets = {own.storage for own in step.targets}
        copies = copies | targets if is_copy else copies - targets
    return found
