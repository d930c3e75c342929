"""Which arguments of an operator are indices, and of what. The arguments may be tensors or places."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

INDEX_ARGUMENTS = ("index", "indices", "target", "offsets", "targets")
_ALONG_AN_AXIS = (
    "gather",
    "scatter",
    "scatter_add",
    "scatter_reduce",
    "index_select",
    "index_add",
    "index_copy",
)
_BY_A_LIST = ("index", "_unsafe_index", "index_put", "_unsafe_index_put", "_index_put_impl")
# Those whose indices `indexings_in` knows.
KNOWN_INDEXERS = (*_ALONG_AN_AXIS, *_BY_A_LIST, "embedding")


class Indexing(NamedTuple):
    indices: Any
    # Of what is indexed.
    shape: tuple[int, ...]
    axis: int


def is_mask(index: Any) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def indexings_in(name: str, arguments: Mapping[str, Any]) -> list[Indexing]:
    if name == "embedding":
        return [Indexing(arguments["indices"], tuple(arguments["weight"].shape), 0)]
    if name in _ALONG_AN_AXIS:
        shape = tuple(arguments["self"].shape) or (1,)
        return [Indexing(arguments["index"], shape, arguments["dim"] % len(shape))]
    found, axis = [], 0
    for index in arguments["indices"] if name in _BY_A_LIST else ():
        if index is not None and not is_mask(index):
            found.append(Indexing(index, tuple(arguments["self"].shape), axis))
        axis += len(index.shape) if is_mask(index) else 1
    return found


def refuse_invalid_indices(name: str, arguments: Mapping[str, Any]) -> None:
    """On a GPU, an index out of range would end the process."""
    for indices, shape, axis in indexings_in(name, arguments):
        least = -shape[axis] if name in _BY_A_LIST else 0
        if bool(((indices < least) | (indices >= shape[axis])).any()):
            raise IndexError("an index is outside its axis")


def overruns(shape: tuple[int, ...], subscript: Any) -> bool:
    """Whether a slice in `tensor[subscript]` ends beyond its axis, which PyTorch passes over in silence."""
    parts = [own for own in (subscript if isinstance(subscript, tuple) else [subscript]) if own is not None]
    gap = next((number for number, own in enumerate(parts) if own is Ellipsis), len(parts))
    pairs = [*zip(parts[:gap], shape, strict=False), *zip(parts[:gap:-1], shape[::-1], strict=False)]
    return any(
        isinstance(own, slice) and own.stop is not None and int(own.stop) > size for own, size in pairs
    )
