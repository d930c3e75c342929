"""Finds the sums that are so long that their roundings could hide a fault."""

from __future__ import annotations

from collections import defaultdict

import torch

from conformance.tracing.program import ATTENTION, PRODUCTS, Program, Step, depth_of_product
from conformance.values.roles import SOFTMAXES, is_float, rounds_nothing

# Beyond so many terms, the roundings of a float32 sum in its worst order come near those of TF32.
LONG_SUM = 1024
# One of more positive terms than this can be lost in the rounding of a bfloat16 result.
_HIDES_A_TERM = 64
# Far from zero their results no longer change, and a term that is made of one mostly vanishes on one side.
_LEVELLING = SOFTMAXES | frozenset(
    """
    exp exp2 expm1 sigmoid hardsigmoid softplus logsumexp logaddexp tanh hardtanh erf elu celu clamp clamp_min
    """.split()  # noqa: SIM905
)


def length_of_long_sums(program: Program) -> int:
    """The most terms in any. 0 if none is long, or if the results are too coarse to show a sum's errors."""
    longest = max(map(_terms_in, program.steps), default=0)
    floats = [own.dtype for own in program.outputs.values() if own.dtype.is_floating_point]
    # Each term may add a rounding of float32.
    is_fine = any(torch.finfo(own).eps < longest * torch.finfo(torch.float32).eps for own in floats)
    return longest if is_fine and longest > LONG_SUM else 0


def levelled_inputs(program: Program) -> dict[str, int]:
    """Those that reach a long sum through a function such as the sigmoid, each with the most terms in one.

    Zeros in them give no terms of zero, but values far from zero may.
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
        if flat and (terms := _terms_in(step)) > _HIDES_A_TERM:
            found |= {name: max(terms, found.get(name, 0)) for name in flat}
        for own in step.targets if step.name not in PRODUCTS and step.name != ATTENTION else ():
            direct[own.storage] |= given
            levelled[own.storage] |= flat
    return found


def _terms_in(step: Step) -> int:
    if not (step.targets and is_float(step.targets[0].dtype)) or rounds_nothing(step.name, step.arguments):
        return 0
    if step.name in PRODUCTS:
        return depth_of_product(step.name, step.arguments)
    if step.name == ATTENTION:
        return int(step.arguments["key"].shape[-2])
    return max((own.numel() for own in step.operands), default=0) // max(step.targets[0].numel(), 1)
