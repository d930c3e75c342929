"""Holds a result to the reference's own errors, where the yardstick does not fit in memory.

That takes one run in a wider type. It can show that a result is as good as the reference's, but never that
it is wrong, since a sound solution may round more.
"""

from __future__ import annotations

from typing import Any

import torch

from conformance.judge.gross_errors import nearness_for
from conformance.tracing.program import Program, depth_of_product
from conformance.values.screen import Screen
from conformance.values.truth import Truth

# So many times the reference's RMS error. Each is below the 2, 3 and 8 times a sound kernel's usual error
# from which the yardstick fails a result.
_WHOLE, _BLOCK, _ELEMENT = 1.5, 2, 6


class _InSingle(Truth):
    """For results of 16 bits or fewer, whose steps are thousands of float32's."""

    def type_for(self, dtype: Any) -> Any:
        return torch.float32 if dtype.is_floating_point and dtype.itemsize <= 4 else super().type_for(dtype)


def elements_of_windows(program: Program) -> int:
    """In float64, PyTorch lays out each window of a convolution."""
    windows = [
        depth_of_product(own.name, own.arguments) * own.targets[0].numel() // max(own.targets[0].shape[1], 1)
        for own in program.steps
        if own.name == "convolution"
    ]
    return max(windows, default=0)


def _most_elements_held(program: Program) -> int:
    """By a run, if each step needs as much again as its results."""
    held, most = {own.storage for own in program.inputs.values()}, 0
    for step in program.steps:
        held |= {own.storage for own in step.operands + step.targets}
        stored = sum(program.storages[own].size for own in held)
        most = max(most, stored + sum(own.numel() for own in step.targets))
        held -= {*program.last_uses.get(step, ())}
    return most


def widest_run(program: Program, device: Any, has_finite_inputs: bool, room: float) -> Truth | None:
    """Of those that fit in so many bytes, and are more precise than the results."""
    held = _most_elements_held(program)
    if 8 * (held + elements_of_windows(program)) <= room:
        return Truth(program, device, has_finite_inputs)
    are_narrow = all(own.dtype.itemsize <= 2 for own in program.outputs.values())
    return _InSingle(program, device, has_finite_inputs) if are_narrow and 4 * held <= room else None


def _rms(x: Any, axis: int | None = None) -> Any:
    return x.square().mean(axis, keepdim=True).sqrt()


def is_as_good(observed: Any, truth: Any, dtype: Any, expected: Any) -> bool:
    """The tensors are flat, and in float64."""
    screen = Screen(truth, dtype, is_exact=False)
    got, wanted, true = map(screen.in_blocks, (observed, expected, truth))
    is_open = ~wanted.isfinite() | (screen.is_open & (got == wanted))
    sizes = screen.truth.abs()
    near = nearness_for(dtype) * (sizes + _rms(sizes))
    theirs, ours = (wanted - true).abs_(), ((got - true).abs_() - near).clamp_(min=0)
    # A correct rounding is no error of the solution's, however lucky the reference has been.
    ours = torch.where(ours <= screen.slack, torch.minimum(ours, theirs), ours)
    # Each as a share of its size and its block's, so that small rows count as large ones do.
    sizes = sizes + _rms(sizes, 1) + screen.slack
    theirs, ours = ((own / sizes).masked_fill_(is_open, 0) for own in (theirs, ours))
    usual = torch.maximum(_rms(theirs, 1), _rms(theirs))
    return bool(
        _rms(ours) <= _WHOLE * _rms(theirs)
        and (_rms(ours, 1) <= _BLOCK * usual).all()
        and (ours <= torch.maximum(theirs, (_ELEMENT * usual).clamp(max=2 * theirs.max()))).all()
        and theirs.isfinite().all()
    )
