"""Whether a result is only another tensor, scaled and shifted."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from conformance.tracing.host_mode import bytes_of

# Fewer elements lie on a line by chance.
_LEAST_ELEMENTS, _SAMPLED = 8, 256


class Samples:
    """Some elements of each tensor that it has been shown."""

    def __init__(self) -> None:
        self._by_shape: dict[tuple[int, ...], list[Any]] = {}

    @staticmethod
    def _of(tensor: Any) -> Any:
        if tensor.is_meta or not tensor.is_floating_point() or tensor.numel() < _LEAST_ELEMENTS:
            return None
        places = torch.linspace(0, tensor.numel() - 1, _SAMPLED, dtype=torch.float64, device=tensor.device)
        return tensor.detach().reshape(-1)[places.long()].to("cpu", torch.float64)

    def add(self, tensor: Any) -> None:
        if (sample := self._of(tensor)) is not None:
            self._by_shape.setdefault(tuple(tensor.shape), []).append(sample - sample.mean())

    def explain(self, result: Any, roundings: int, but_for_the_last: bool = False) -> bool:
        """Within so many of the result's roundings."""
        if (sample := self._of(result)) is None or not sample.std() > 0:
            return False
        allowed, centred = roundings * torch.finfo(result.dtype).eps * sample.norm(), sample - sample.mean()
        others = self._by_shape.get(tuple(result.shape), [])[: -1 if but_for_the_last else None]
        return any((centred - own * (own @ centred) / (own @ own)).norm() <= allowed for own in others)


def is_among(result: Any, contents: list[bytes], inputs: Iterable[Any]) -> bool:
    """Whether any of `contents` is the result, but for its type or a factor. Not if an input is too."""

    def is_like(tensors: Iterable[Any]) -> bool:
        samples = Samples()
        for own in (own.reshape(result.shape) for own in tensors if own.numel() == result.numel()):
            if own.dtype == result.dtype and bytes_of(own).equal(bytes_of(result)):
                return True
            samples.add(own)
        return samples.explain(result, 2)

    readings = (
        torch.frombuffer(bytearray(own), dtype=dtype)
        for own in contents
        for dtype in {result.dtype, torch.float32, torch.float64}
        if len(own) == result.numel() * dtype.itemsize
    )
    # A single number may be equal by chance, as a sum that starts at 0 and a result of 0 are.
    has_variety = result.numel() > 1 and not result.eq(result.flatten()[0]).all()
    return has_variety and is_like(readings) and not is_like(inputs)
