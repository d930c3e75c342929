"""Follows unwritten elements through the operators that only move them, or work on each alone."""

from __future__ import annotations

import ctypes
import functools
import itertools
from typing import Any

import torch

from conformance.virtual_gpu import cpu_forms, interpreter
from conformance.virtual_gpu.cpu_forms import Arguments, mapped
from conformance.virtual_gpu.memory import CPU
from conformance.virtual_gpu.operator_traits import DATA, Traits

# As ptx/memory/area.hpp has it.
_MARK = 0x84
_copies = itertools.count()


def _marks_of(tensor: Any, wants_any: bool) -> Any:
    """With a last axis for the bytes of each element. None if there are none."""
    if not tensor.is_cuda or tensor.numel() == 0:
        return None
    size = tensor.element_size()
    count = size * (
        1 + sum((length - 1) * step for length, step in zip(tensor.shape, tensor.stride(), strict=True))
    )
    place = ctypes.c_uint64(tensor.data_ptr()), ctypes.c_uint64(count)
    if (address := interpreter.library().conformance_ptx_unwritten(*place, wants_any)) is None:
        return None
    flat = torch.frombuffer((ctypes.c_char * count).from_address(address), dtype=torch.uint8)
    return flat.as_strided([*tensor.shape, size], [*(size * own for own in tensor.stride()), 1])


def _elements_of(tensor: Any) -> Any:
    marks = _marks_of(tensor, wants_any=True)
    return torch.zeros(tensor.shape, dtype=torch.bool, device=CPU) if marks is None else marks.any(-1).bool()


def in_result(traits: Traits, arguments: Arguments, given: Arguments) -> Any:
    """Which elements of its one result will be unwritten, or None. `given` has its arguments on the CPU."""
    if not (traits.moves or traits.is_pointwise):
        return None
    names = [name for name in traits.uses if traits.is_pointwise or name in DATA]
    names = ["src"] if traits.name == "copy_" else names
    tensors = [own for name in names for own in cpu_forms.tensors_of(arguments.get(name))]
    if all(_marks_of(own, wants_any=True) is None for own in tensors):
        return None
    if traits.is_pointwise or traits.name == "copy_":
        return functools.reduce(torch.logical_or, map(_elements_of, tensors))
    # The same operator moves ones for those elements, and zeros for all others.
    ones = {
        name: mapped(lambda own: _elements_of(own).float(), arguments[name])
        for name in names
        if name in arguments
    }
    ones |= {name: 0 for name in DATA if isinstance(arguments.get(name), int | float)}
    ones |= {name: torch.empty(0, device=CPU) for name in traits.outs}
    return cpu_forms.results_of(traits, given | ones)[0] != 0


def mark(tensor: Any, elements: Any) -> None:
    if (marks := _marks_of(tensor, wants_any=False)) is not None:
        marks.masked_fill_(elements.expand(tensor.shape).unsqueeze(-1), _MARK)


def spoil_copy(copy: Any, source: Any) -> None:
    """On the CPU nothing follows them. So they get large values, and other ones than in the last copies."""
    if _marks_of(source, wants_any=True) is None:
        return
    # A NaN would pass `error > tolerance`. These fit a float16.
    number = next(_copies)
    values = torch.full(copy.shape, 1.9 * (-2.0) ** (9 + number % 6), device=CPU)
    if not (copy.is_floating_point() or copy.is_complex()):
        dice = torch.Generator().manual_seed(number)
        values = torch.randint(2 if copy.dtype == torch.bool else 128, copy.shape, generator=dice, device=CPU)
    copy.copy_(torch.where(_elements_of(source), values.to(copy.dtype), copy))
