"""Gives on the CPU what an operator gives on a GPU, also where PyTorch has other kernels for the two."""

from __future__ import annotations

import functools
import importlib
import math
import re
from collections.abc import Callable
from typing import Any

import torch

from conformance.virtual_gpu import interpreter
from conformance.virtual_gpu.memory import Use
from conformance.virtual_gpu.operator_traits import Traits, traits_of

Arguments = dict[str, Any]

_WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.complex32: torch.complex64}
# On a GPU they compute in float32, where the CPU's round more often, or are very slow.
_WIDENED = re.compile(
    r"(add|badd|addb|b)?mm_?|(add)?mv_?|v?dot|_?convolution.*|_(log_)?softmax.*|.*_norm(_backward|_legit.*)?"
    r"|nll_loss.*|embedding_dense_backward|cumprod|.*avg_pool.*|upsample.*"
)


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return function(value)
    return [mapped(function, own) for own in value] if isinstance(value, list | tuple) else value


def tensors_of(value: Any) -> list[Any]:
    items = value if isinstance(value, list | tuple) else [value]
    return [own for own in items if isinstance(own, torch.Tensor)]


@functools.cache
def load_python_forms() -> None:
    """PyTorch's operators that are written in Python import its compiler, which needs function modes."""
    with torch._C._EnableTorchFunction():
        importlib.import_module("torch._dynamo")


def _decomposition_of(operator: Any) -> Any:
    load_python_forms()
    return importlib.import_module("torch._decomp").decomposition_table.get(operator)


@functools.cache
def _function_for(operator: Any) -> Any:
    return (
        operator
        if torch._C._dispatch_has_computed_kernel_for_dispatch_key(operator.name(), "CPU")
        else _decomposition_of(operator)
    )


def _numbers_as_tensors(traits: Traits, arguments: Arguments) -> Arguments:
    """PyTorch hands on as a number what it had made a tensor of, as in x % 3."""
    numbers = {
        name: arguments[name]
        for name in traits.uses
        if isinstance(arguments.get(name), int | float | complex)
    }
    others = [own for name in traits.uses for own in tensors_of(arguments.get(name))] if numbers else []
    # Beside floats with axes, a float64 does not change the result's type.
    is_exact = any(own.is_floating_point() and own.dim() for own in others)
    return {
        name: torch.tensor(
            own,
            dtype=torch.float64
            if is_exact and type(own) is float
            else torch.result_type(others[0], own)
            if others
            else None,
            device="cpu",
        )
        for name, own in numbers.items()
    }


def _called(traits: Traits, arguments: Arguments) -> list[Any]:
    function = _function_for(traits.operator) or interpreter.lack(
        f"{traits.operator}, an operator that PyTorch has only for GPUs"
    )
    if not torch._C._should_allow_numbers_as_tensors(traits.name):
        arguments = arguments | _numbers_as_tensors(traits, arguments)
    given = [name for name in traits.positional if name in arguments]
    count = next((i for i, name in enumerate(given) if name != traits.positional[i]), len(given))
    keywords = {name: own for name, own in arguments.items() if name not in given[:count]}
    results = function(*(arguments[name] for name in given[:count]), **keywords)
    return [results] if len(traits.returned) == 1 else list(results or ())


def _widened(traits: Traits, arguments: Arguments, narrow: Any) -> list[Any]:
    def wide(value: Any) -> Any:
        if isinstance(value, torch.dtype):
            return _WIDER.get(value, value)
        return mapped(lambda own: own.to(_WIDER.get(own.dtype, own.dtype)), value)

    given = {name: wide(own) for name, own in arguments.items()}
    if given.get("half_to_float"):
        given["half_to_float"], narrow = False, torch.float32
    narrow = arguments.get("input_dtype") or arguments.get("dtype") or narrow
    results = _called(traits, given)
    for name in (*traits.outs, *(name for name, use in traits.uses.items() if use & Use.WRITES)):
        for target, own in zip(tensors_of(arguments.get(name)), tensors_of(given.get(name)), strict=True):
            (target if target.shape == own.shape else target.resize_(own.shape)).copy_(own)
    # A norm's statistics stay wide. Autograd gives the gradients of its weights their own type.
    count = 1 if "_norm" in traits.name else len(results)
    rounded = mapped(lambda own: own.to(narrow) if own.dtype == _WIDER.get(narrow) else own, results[:count])
    return [*rounded, *results[count:]]


def _narrow_type_in(arguments: Arguments) -> Any:
    types = (own.dtype for value in arguments.values() for own in tensors_of(value))
    return next((own for own in types if own in _WIDER), None)


def results_of(traits: Traits, arguments: Arguments) -> list[Any]:
    if "out_dtype" in arguments and _WIDENED.fullmatch(traits.name) and not traits.outs:
        wide = {
            name: mapped(torch.Tensor.float, own) for name, own in arguments.items() if name != "out_dtype"
        }
        return [_called(traits_of(traits.name), wide)[0].to(arguments["out_dtype"])]
    if _WIDENED.fullmatch(traits.name):
        first = next((own for value in arguments.values() for own in tensors_of(value)), None)
        if (
            traits.name.endswith(("mm", "mv"))
            and first is not None
            and not (first.is_floating_point() or first.is_complex())
        ):
            raise RuntimeError(f'"{traits.name}_cuda" not implemented for {first.dtype}')
        floats = {own.dtype for value in arguments.values() for own in tensors_of(value)}
        # A product of two types is an error, which widening would hide.
        is_mixed = len(floats) > 1 and re.search("mm|mv|dot|convolution", traits.name)
        if not is_mixed and (narrow := _narrow_type_in(arguments)):
            return _widened(traits, arguments, narrow)
    try:
        return _called(traits, arguments)
    except RuntimeError as error:
        if not re.search("not implemented for|doesn't support", str(error)) or not (
            narrow := _narrow_type_in(arguments)
        ):
            raise
    return _widened(traits, arguments, narrow)


def _attention(query: Any, key: Any, value: Any, attn_mask: Any = None, *more: Any, **options: Any) -> Any:
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.zeros_like(attn_mask, dtype=query.dtype).masked_fill(~attn_mask, -math.inf)
    return torch.ops.aten._scaled_dot_product_attention_math(query, key, value, attn_mask, *more, **options)[
        0
    ]


def _decomposed(name: str, *arguments: Any) -> Any:
    return _decomposition_of(traits_of(name).operator)(*arguments)


# For a GPU, PyTorch makes these of fused operators that the CPU lacks. Here they are made of plain ones.
COMPOSED: dict[str, Callable[..., Any]] = {
    "scaled_dot_product_attention": _attention,
    **{
        name: functools.partial(_decomposed, name)
        for name in ("lstm.input", "lstm.data", "gru.input", "gru.data")
    },
}
