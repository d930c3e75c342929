"""Compares results with the reference's own, where a whole check cannot be afforded."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from conformance.cases.stresses import rms_of
from conformance.judge.tasks import Instance
from conformance.tracing.host_mode import storage_key, tensors_in

# Eight roundings of bfloat16.
GROSS = 2.0**-5
# A sequential sum of n terms is off by about sqrt(n) roundings, so these cover 65,536 terms.
ROUNDINGS_OF_A_SUM = 256


def distances(actual: Any, expected: Any) -> Any:
    """For each float, as a share of its size plus the usual one. 0 where the expected one is not finite."""
    wanted = expected.to(torch.float64, copy=True)
    usual, errors = rms_of(wanted), actual.to(torch.float64, copy=True).sub_(wanted).abs_()
    is_open = (errors == 0) | ~wanted.isfinite()
    return errors.div_(wanted.abs_().add_(usual)).nan_to_num_(math.inf, math.inf).masked_fill_(is_open, 0)


def far_off(actual: Any, expected: Any, share: float = GROSS) -> Any:
    """For each element."""
    return distances(actual, expected) > share if expected.is_floating_point() else actual != expected


def _rounding_of(dtype: Any) -> float:
    return float(min(GROSS, ROUNDINGS_OF_A_SUM * torch.finfo(dtype).eps))


def nearness_for(dtype: Any) -> float:
    """A share of the values. No result of that type that is so near the reference's is a fault here."""
    return min(_rounding_of(dtype), _rounding_of(torch.float32))


def beyond_rounding(actual: Any, expected: Any) -> Any:
    return far_off(actual, expected, _rounding_of(expected.dtype) if expected.is_floating_point() else 0)


class _Nudging(TorchDispatchMode):  # type: ignore[misc]
    """Moves the floats from which an operator gets integers, by as much as rounding could have."""

    def __init__(self, given: list[Any], sign: int) -> None:
        super().__init__()
        self._given, self._sign = {storage_key(own) for own in given}, sign
        self._dice = torch.Generator().manual_seed(0)

    def _nudged(self, tensor: Any) -> Any:
        if not tensor.is_floating_point():
            return tensor
        x, rounding = tensor.double(), torch.finfo(tensor.dtype).eps
        # Nothing has rounded an input, so only its equal elements may change places.
        reach = (
            rounding / 8 * (x.abs() + torch.finfo(tensor.dtype).tiny)
            if storage_key(tensor) in self._given
            else _rounding_of(tensor.dtype) * (x.abs() + rms_of(x))
        )
        noise = torch.rand(x.shape, generator=self._dice, dtype=x.dtype).to(x.device) * 2 - 1
        return torch.where(x.isfinite(), x + self._sign * reach * noise, x)

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        reads_floats = any(own.is_floating_point() for own in tensors_in(args))
        decides = reads_floats and not all(own.is_floating_point() for own in tensors_in(result))
        if not decides or operator.is_view or operator._schema.is_mutable:
            return result
        others = iter(
            tensors_in(operator(*tree_map_only(torch.Tensor, self._nudged, args), **(kwargs or {})))
        )
        return tree_map_only(torch.Tensor, lambda own: next(others).to(own.dtype), result)


def near_ties(instance: Instance, expected: list[Any]) -> list[Any]:
    """For each element of each result: whether a tie that falls the other way would change it."""
    ties = [torch.zeros_like(own, dtype=torch.bool) for own in expected]
    # Of two opposite nudges, one turns a tie round.
    for sign in (1, -1):
        copy = instance.copied()
        with torch.no_grad(), _Nudging(copy.tensors, sign):
            results = tensors_in(copy.reference(*copy.inputs))
        for tie, result, wanted in zip(ties, results, expected, strict=True):
            tie |= result != wanted if result.shape == wanted.shape else True
    return ties
