"""Reduces a failing case for as long as it fails in the same way."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import torch

from conformance.tracing.host_mode import Tensors, bytes_of

# A tensor and one of its axes.
Place = tuple[str, int]

# A tensor of so many elements is simplified down to its single ones.
_SMALL = 16


def _tied_axes(tensors: Tensors, names: Mapping[str, Sequence[str | None]]) -> list[list[Place]]:
    """Axes of one name, and axes with no name that are equally long, may have to stay so."""
    groups: dict[str | int, list[Place]] = {}
    for name, tensor in tensors.items():
        own = names.get(name, ())
        for axis, size in enumerate(tensor.shape):
            groups.setdefault(size, []).append((name, axis))
            if len(own) == tensor.dim() and (label := own[axis]):
                groups.setdefault(label, []).append((name, axis))
    # A name says more than a length does, unless it leaves out tensors such as gradients.
    by_name = [places for key, places in groups.items() if isinstance(key, str)]
    return by_name + [places for places in groups.values() if places not in by_name]


def _cuts(tensors: Tensors, groups: list[list[Place]]) -> Iterator[Tensors]:
    """Large cuts of any axis come before small cuts of the first, since each makes later runs cheaper."""
    for level in range(40):
        for places in groups:
            sizes = {tensors[name].shape[axis] for name, axis in places}
            size = min(sizes)
            removed = size - 1 if level == 0 else size >> level
            for first in (0, removed) if removed > 0 and len(sizes) == 1 else ():
                cut = dict(tensors)
                for name, axis in places:
                    cut[name] = (
                        cut[name]
                        .narrow(axis, first, size - removed)
                        .clone(memory_format=torch.contiguous_format)
                    )
                yield cut


def _simplified(tensors: Tensors, name: str, part: range, fails: Callable[[Tensors], bool]) -> Tensors:
    for value in (1, 0):
        simpler = tensors[name].clone()
        simpler.view(-1)[part.start : part.stop] = value
        if bytes_of(simpler).equal(bytes_of(tensors[name])):
            return tensors
        if fails(tensors | {name: simpler}):
            return tensors | {name: simpler}
    if len(part) > 1 and tensors[name].numel() <= _SMALL:
        for half in (part[: len(part) // 2], part[len(part) // 2 :]):
            tensors = _simplified(tensors, name, half, fails)
    return tensors


def shrink(
    tensors: Tensors,
    axis_names: Mapping[str, Sequence[str | None]],
    free: Collection[str],
    fails: Callable[[Tensors], bool],
) -> Tensors:
    """Cuts axes, and then makes the values of the `free` inputs ones or zeros."""
    groups = _tied_axes(tensors, axis_names)
    while smaller := next(filter(fails, _cuts(tensors, groups)), None):
        tensors = smaller
    for name in free:
        tensors = _simplified(tensors, name, range(tensors[name].numel()), fails)
    return tensors
