"""For a function with an operator that has no rule: its float64 results, and their usual errors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map

from conformance.tracing.graph import Value, constant
from conformance.tracing.host_mode import HostMode, Tensors
from conformance.tracing.reference import Reference

Evaluation = Callable[[Tensors], Tensors]

# PyTorch's CPU kernels often accumulate in float64 or pairwise, which a sound kernel need not.
_FLOAT32_ALLOWANCE = 8


def _widened(item: Any, dtype: Any) -> Any:
    """A tensor or a type of 16 to 32 bits in that type. None leaves it alone."""
    own = item.dtype if isinstance(item, torch.Tensor) else item
    if dtype is None or not any(own is narrow for narrow in (torch.float16, torch.bfloat16, torch.float32)):
        return item
    return item.to(dtype) if isinstance(item, torch.Tensor) else dtype


class _Widening(HostMode):
    def __init__(self, inputs: Tensors, dtype: Any) -> None:
        super().__init__(inputs)
        self._dtype = dtype

    def dispatch(self, operator: Any, args: Any, kwargs: Any) -> Any:
        dtype = None if operator is torch.ops.aten.view.dtype else self._dtype
        return super().dispatch(operator, *tree_map(lambda item: _widened(item, dtype), (args, kwargs)))


def _run_on_host(
    function: Evaluation, inputs: Tensors, reference: Reference, dtype: Any = None, noise: float = 0
) -> Tensors:
    """On copies of the inputs, in `dtype` if there is one."""
    generator = torch.Generator().manual_seed(0)
    own = {name: _widened(tensor, dtype).clone() for name, tensor in inputs.items()}
    for tensor in own.values():
        if noise and tensor.dtype == dtype:
            tensor *= 1 + noise * torch.randn(tensor.shape, dtype=dtype, generator=generator)
    own = reference.arranged(own)
    with reference.scope(), torch.no_grad(), _Widening(own, dtype):
        return function(own)


def estimate(function: Evaluation, inputs: Tensors, reference: Reference) -> dict[str, tuple[Value, Any]]:
    truths, singles, plains = (
        _run_on_host(function, inputs, reference, dtype) for dtype in (torch.float64, torch.float32, None)
    )
    # Inputs that are off by a rounding show the errors that one evaluation happened not to make.
    shaken = _run_on_host(function, inputs, reference, torch.float64, 2.0**-25)
    outputs = {}
    for name, plain in plains.items():
        if not plain.is_floating_point():
            outputs[name] = (constant(plain), plain.dtype)
            continue
        truth = truths[name].double() if truths[name].shape == plain.shape else plain.double()
        errors = _FLOAT32_ALLOWANCE * sum(_distance(other[name], truth) for other in (singles, shaken))
        errors = torch.atleast_1d(errors + _distance(plain, truth.to(plain.dtype).double()))
        usual = errors.nan_to_num(0, 0).square().mean(-1, keepdim=True).sqrt()
        numbers = torch.cat([truth.flatten(), (errors + usual).nan_to_num(torch.inf, torch.inf).flatten()])
        outputs[name] = (Value("estimate", tuple(plain.shape), numbers=numbers), plain.dtype)
    return outputs


def _distance(other: Any, truth: Any) -> Any:
    return (other.double() - truth).abs() if other.shape == truth.shape else torch.zeros_like(truth)
