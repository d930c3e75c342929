"""For a function with an operator that has no rule: its float64 results, and what errors are usual beside them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from conformance.tracing.graph import Value, constant
from conformance.tracing.tracer import Tensors, on_host

# PyTorch's CPU kernels often accumulate in float64 or pairwise, which a sound kernel need not.
_FLOAT32_ALLOWANCE = 8


class _Widened(TorchDispatchMode):  # type: ignore[misc]
    """Computes in this type wherever the function has 16 to 32 bits. None leaves the types alone."""

    def __init__(self, dtype: Any) -> None:
        super().__init__()
        self._dtype = dtype

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Importing it would take seconds.

    def widen(self, item: Any) -> Any:
        dtype = item.dtype if isinstance(item, torch.Tensor) else item
        if self._dtype is None or not any(
            dtype is own for own in (torch.float16, torch.bfloat16, torch.float32)
        ):
            return on_host(item)
        return on_host(item).to(self._dtype) if isinstance(item, torch.Tensor) else self._dtype

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_bitcast = operator is torch.ops.aten.view.dtype
        args, kwargs = tree_map(on_host if is_bitcast else self.widen, (args, kwargs or {}))
        return operator(*args, **kwargs)


def run_on_host(
    function: Callable[[Tensors], Tensors], inputs: Tensors, dtype: Any = None, noise: float = 0
) -> Tensors:
    """On copies of the inputs, whatever device the function's own tensors are on."""
    mode, generator = _Widened(dtype), torch.Generator().manual_seed(0)
    own = {name: mode.widen(tensor).clone() for name, tensor in inputs.items()}
    for tensor in own.values():
        if noise and tensor.dtype == dtype:
            tensor *= 1 + noise * torch.randn(tensor.shape, dtype=dtype, generator=generator)
    with torch.no_grad(), mode:
        return function(own)


def estimate(function: Callable[[Tensors], Tensors], inputs: Tensors) -> dict[str, tuple[Value, Any]]:
    truths, singles, plains = (
        run_on_host(function, inputs, dtype) for dtype in (torch.float64, torch.float32, None)
    )
    # Inputs that are off by a rounding show the errors that one evaluation happened not to make.
    shaken = run_on_host(function, inputs, torch.float64, 2.0**-25)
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
