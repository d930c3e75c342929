"""From the harness's tensors to those that the libraries take."""

from __future__ import annotations

from typing import Any

import torch

from conformance.worker.tensor import to_torch

Named = dict[str, Any]


def read(given: Named, *names: str) -> list[Any]:
    """None for one that is absent. The libraries promise nothing of empty calls."""
    if 0 in given[names[0]].shape:
        raise NotImplementedError("an empty call")
    return [to_torch(given[name]) if name in given else None for name in names]


def as_rows(x: torch.Tensor, width: int = 0) -> torch.Tensor:
    return x.reshape(-1, width or x.shape[-1])


def rotary_tables(inputs: Named) -> tuple[torch.Tensor, torch.Tensor]:
    """A row of each for each token."""
    cos, sin, ids = read(inputs, "cos_cache", "sin_cache", "position_ids")
    if ids is None:
        return cos, sin
    if ((ids < 0) | (ids >= len(cos))).any():
        raise NotImplementedError("a position outside the caches")
    return cos[ids], sin[ids]
