"""Reduces a failing case for as long as it fails in the same way. It stays within the kernel's domain."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping

from conformance.cases.sizes import Traits
from conformance.cases.variations import Variations
from conformance.tracing.axes import shapes_of
from conformance.tracing.host_mode import Tensors, bytes_of

# A tensor of so many elements is simplified down to its single ones.
_SMALL = 16


def _cuts(tensors: Tensors, variations: Variations, traits: Mapping[str, Traits]) -> Iterator[Tensors]:
    """Large cuts of any axis come before small cuts of the first, since each makes later runs cheaper."""
    axes, shapes = variations.axes, shapes_of(tensors)
    # A stored case may have any shapes.
    has_ranks = all(len(shapes[name]) == len(own) for name, own in axes.shapes.items())
    sizes = axes.sizes_in(shapes) if has_ranks else {}
    if any(shapes[name] != own for name, own in axes.shapes_at(sizes).items()):
        return
    for level in range(max(sizes.values(), default=0).bit_length()):
        for axis, size in sizes.items():
            step = traits[axis].step
            least = max(step, 1 if traits[axis].takes_one else 2)
            removed = (size - least if level == 0 else size >> level) // step * step
            for first in (0, removed) if 0 < removed <= size - least else ():
                if (cut := variations.cut(tensors, axis, first, size - removed)) is not None:
                    yield cut


def _simplified(
    tensors: Tensors, name: str, part: range, values: list[int], fails: Callable[[Tensors], bool]
) -> Tensors:
    for value in values:
        simpler = tensors[name].clone()
        simpler.view(-1)[part.start : part.stop] = value
        if bytes_of(simpler).equal(bytes_of(tensors[name])):
            return tensors
        if fails(tensors | {name: simpler}):
            return tensors | {name: simpler}
    if len(part) > 1 and tensors[name].numel() <= _SMALL:
        for half in (part[: len(part) // 2], part[len(part) // 2 :]):
            tensors = _simplified(tensors, name, half, values, fails)
    return tensors


def shrink(
    tensors: Tensors,
    variations: Variations,
    traits: Mapping[str, Traits],
    completed: Callable[[Tensors], Tensors | None],
    fails: Callable[[Tensors], bool],
    simplifies: bool,
) -> Tensors:
    """Cuts the axes that may vary. If it `simplifies`, it then makes the free inputs' values ones or zeros.

    `completed` fits the incoming gradients to inputs that have been cut.
    """
    while smaller := next(
        filter(fails, filter(None, map(completed, _cuts(tensors, variations, traits)))), None
    ):
        tensors = smaller
    for name in [own for own in variations.free if simplifies and own not in variations.ascending]:
        least, most = variations.ranges.get(name, (-math.inf, math.inf))
        values = [own for own in (1, 0) if least <= own <= most]
        tensors = _simplified(tensors, name, range(tensors[name].numel()), values, fails)
    return tensors
