"""Finds the products that a tensor core takes as they are, since their factors have at most 16 bits."""

from __future__ import annotations

import functools

from conformance.tracing.program import ATTENTION, HALVES, PRODUCTS, Place, Program, Step
from conformance.values.roles import CASTS, SOFTMAXES, floats_in, is_float, rounds_nothing, sources_of

# A tensor core has no use for one pair of vectors.
_FACTORS = {name: own for name, own in PRODUCTS.items() if name not in ("dot", "vdot")} | {
    ATTENTION: ("query", "key", "value"),
    "convolution_backward": ("grad_output", "weight", "input"),
}
_COPIES = ("_to_copy", "clone")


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


def _with_copies(program: Program, storages: set[int]) -> set[int]:
    """And the tensors that are made of them by casts alone."""
    found = set(storages)
    for step in program.steps:
        if step.name in _COPIES and step.arguments["self"].storage in found:
            found |= {own.storage for own in step.targets}
    return found


@functools.lru_cache(maxsize=16)
def bare_products(program: Program, thinned: frozenset[str]) -> set[Step]:
    """Those of tensors as they are given, one of them `thinned`, whose results are outputs as they are.

    With mostly zeros, such a sum shows each rounding of its total. A bias, or the errors of any other step,
    could hide that.
    """
    given = _with_copies(program, {*program.constants, *(own.storage for own in program.inputs.values())})
    given -= _with_copies(program, {own.storage for step in program.steps for own in step.written})
    sparse = _with_copies(program, {own.storage for name, own in program.inputs.items() if name in thinned})
    worked_on = {own.storage for step in program.steps if step.name not in _COPIES for own in step.operands}

    def is_bare(step: Step) -> bool:
        factors = {step.arguments[key].storage for key in _FACTORS[step.name]}
        results = _with_copies(program, {own.storage for own in step.targets})
        has_addend = len(step.operands) > len(_FACTORS[step.name])
        return factors <= given and bool(factors & sparse) and not has_addend and not results & worked_on

    return {
        step for step in program.steps if step.name in _FACTORS and step.name != ATTENTION and is_bare(step)
    }
