"""Finds the sums that are so long that their roundings could hide a fault."""

from __future__ import annotations

from collections import defaultdict

import torch

from conformance.tracing.program import ATTENTION, PRODUCTS, Program, Step, depth_of_product
from conformance.values.roles import SOFTMAXES, is_float, rounds_nothing

# Beyond so many terms, the roundings of a float32 sum in its worst order come near those of TF32.
LONG_SUM = 1024
# Far below zero their results no longer change, and a term that is made of one mostly vanishes there.
_LEVELLING = SOFTMAXES | frozenset(
    """
    exp exp2 expm1 sigmoid hardsigmoid softplus logsumexp logaddexp tanh hardtanh erf elu celu clamp clamp_min
    """.split()  # noqa: SIM905
)


def length_of_long_sums(program: Program) -> int:
    """The most terms in any. 0 if none is long, or if the results are too coarse to show a sum's errors."""
    longest = max(map(_terms_in, program.steps), default=0)
    return longest if _is_long(longest, program) else 0


def levelled_inputs(program: Program) -> dict[str, int]:
    """Those that reach a long sum through a function such as the sigmoid, each with the most terms in one.

    Zeros in them give no terms of zero, but values far below zero may.
    """
    # For each storage, the inputs that reach it through no product, and those that have since been levelled.
    direct: dict[int, set[str]] = defaultdict(set)
    levelled: dict[int, set[str]] = defaultdict(set)
    for name, place in program.inputs.items():
        direct[place.storage].add(name)
    found: dict[str, int] = {}
    for step in program.steps:
        given = {name for own in step.operands for name in direct[own.storage]}
        flat = {name for own in step.operands for name in levelled[own.storage]}
        flat |= given if step.name in _LEVELLING else set()
        if flat and _is_long(terms := _terms_in(step), program):
            found |= {name: max(terms, found.get(name, 0)) for name in flat}
        for own in step.targets if step.name not in PRODUCTS and step.name != ATTENTION else ():
            direct[own.storage] |= given
            levelled[own.storage] |= flat
    return found


def _is_long(terms: int, program: Program) -> bool:
    floats = (own.dtype for own in program.outputs.values() if own.dtype.is_floating_point)
    # Each term may add a rounding of float32.
    worst = terms * torch.finfo(torch.float32).eps
    return terms > LONG_SUM and any(torch.finfo(own).eps < worst for own in floats)


def _terms_in(step: Step) -> int:
    if not (step.targets and is_float(step.targets[0].dtype)) or rounds_nothing(step.name, step.arguments):
        return 0
    if step.name in PRODUCTS:
        return depth_of_product(step.name, step.arguments)
    if step.name == ATTENTION:
        return int(step.arguments["key"].shape[-2])
    return max((own.numel() for own in step.operands), default=0) // max(step.targets[0].numel(), 1)
