"""Other ways for a tensor's elements to lie in memory."""

from __future__ import annotations

import math

# What each is, for a reader.
LAYOUTS = {
    "dense": "dense",
    "padded": "with padded rows",
    "transposed": "transposed",
    "permuted": "with its outer axes swapped",
    "channels_last": "with its channels last",
    "packed": "sliced from a packed tensor",
    "expanded": "expanded",
    "offset": "at an offset in its storage",
    "broadcast": "broadcast from one element",
    "stretched": "expanded along its rows",
}
# An incoming gradient is expanded after `sum()`, and transposed or sliced after such a view of the result.
OF_GRADIENTS = ("broadcast", "expanded", "stretched", "transposed", "packed")
OF_INPUTS = tuple(own for own in LAYOUTS if own not in ("broadcast", "stretched"))


def placed(kind: str, shape: tuple[int, ...], order: list[int], unit: int) -> tuple[tuple[int, ...], int]:
    """The strides and the offset. `order` is the example's, from the innermost axis on.

    Offsets and the starts of rows stay multiples of `unit` elements, if they were.
    """
    order = list(reversed(range(len(shape)))) if kind == "dense" else list(order)
    swapped = {"transposed": 0, "permuted": 1}.get(kind, len(order))
    if swapped + 1 < len(order):
        order[swapped], order[swapped + 1] = order[swapped + 1], order[swapped]
    if kind == "channels_last" and len(shape) > 3:
        order = [1, *reversed(range(2, len(shape))), 0]
    long = [axis for axis in reversed(order) if shape[axis] > 1]
    repeated = {"expanded": long[:1], "stretched": long[-1:], "broadcast": long}.get(kind, [])
    strides, covered, offset = [0] * len(shape), 1, 2 * unit * (kind == "offset")
    if kind == "packed" and len(shape) == 1:
        # A column of a matrix.
        covered = 2
    for place, axis in enumerate(order):
        if axis in repeated:
            continue
        strides[axis], covered = covered, covered * shape[axis]
        if place == 0 and len(shape) > 1 and kind == "padded":
            covered += 2 * unit
        if place == 0 and len(shape) > 1 and kind == "packed":
            offset = math.ceil(covered / unit) * unit
            covered += 2 * offset
    return tuple(strides), offset
