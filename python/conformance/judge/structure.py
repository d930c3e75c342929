"""Tells the inputs that a task has given a structure, on which a solution may rely."""

from __future__ import annotations

from typing import Any

import torch

from conformance.cases.drawing import generator_for, picked_from

_FEW_VALUES, _LEAST_ELEMENTS, _MOST_COUNTED = 4, 16, 1 << 16
# Of many elements, in each of which a random draw would hardly be the same.
_SHARE_ALIKE = 0.2


def has_structure(tensor: Any) -> bool:
    """Such as a triangular or symmetric matrix, a mask, labels, probabilities or sorted rows."""
    if not tensor.is_floating_point() or tensor.numel() < _LEAST_ELEMENTS:
        return False
    x = tensor.float()
    sample = picked_from(x, [_MOST_COUNTED], generator_for(0, "")) if x.numel() > _MOST_COUNTED else x
    counts = sample.unique(return_counts=True)[1]
    if len(counts) <= _FEW_VALUES or counts.max() > _SHARE_ALIKE * sample.numel() or x.equal(x.round()):
        return True
    if x.dim() > 1 and x.shape[-1] == x.shape[-2] > 1 and torch.allclose(x.abs(), x.mT.abs(), atol=1e-5):
        return True
    for axis in [own for own in range(x.dim()) if x.shape[own] > 1]:
        is_normalised = any(bool(((own.sum(axis) - 1).abs() < 1e-2).all()) for own in (x, x * x, x.exp()))
        if is_normalised or bool((x.diff(dim=axis) >= 0).all() or (x.diff(dim=axis) <= 0).all()):
            return True
    return False
