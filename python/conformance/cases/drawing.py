"""Draws new elements that are like a tensor's own."""

from __future__ import annotations

import math
import zlib
from typing import Any

import torch

_MOST_SAMPLED = 4096
# Fewer elements say too little of their distribution. So few values among many are a mask or a code.
_ENOUGH, _CODES = 16, 3


def generator_for(seed: int, purpose: str, device: Any = "cpu") -> Any:
    """Its numbers are not those of a user's `torch.manual_seed(seed)`."""
    return torch.Generator(device).manual_seed(zlib.crc32(f"{seed} {purpose}".encode()))


def uniform(shape: Any, generator: Any) -> Any:
    return torch.rand(tuple(shape), generator=generator, dtype=torch.float64, device=generator.device)


def picked_from(tensor: Any, shape: Any, generator: Any) -> Any:
    places = torch.randint(tensor.numel(), tuple(shape), generator=generator, device=generator.device)
    return tensor.reshape(-1)[places.to(tensor.device)]


def repeated(example: Any, shape: tuple[int, ...]) -> Any:
    """Far quicker than `floats_like`, where the values do not matter."""
    if example.numel() == 0:
        return example.new_zeros(shape)
    count = math.prod(shape)
    return (
        example.reshape(-1).expand(count // example.numel() + 1, -1).reshape(-1)[:count].view(shape).clone()
    )


def floats_like(example: Any, shape: tuple[int, ...], generator: Any) -> Any:
    """Between its quantiles, so within its range. Copies would hide a kernel that reads the wrong one."""
    if example.numel() == 0:
        return example.new_zeros(shape)
    # Not every device can index 8-bit floats.
    source = example if example.itemsize > 1 else example.float()
    sample = picked_from(source, [_MOST_SAMPLED], generator) if source.numel() > _MOST_SAMPLED else source
    ranked = sample.reshape(-1).double().sort().values
    places = uniform(shape, generator) * (len(ranked) - 1)
    nearest = ranked[places.round().long()]
    if len(ranked) < _ENOUGH:
        return (nearest * (1 - uniform(shape, generator) / 2)).to(example.dtype)
    if len(ranked.unique_consecutive()) <= _CODES:
        return nearest.to(example.dtype)
    between = torch.lerp(ranked[places.floor().long()], ranked[places.ceil().long()], places.frac())
    return torch.where(between.isfinite(), between, nearest).to(example.dtype)
