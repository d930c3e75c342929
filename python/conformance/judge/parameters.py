"""Gives a solution its reference's parameters, and both other values for those that start out constant."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from conformance.cases.parameters import other_values


@dataclass(frozen=True)
class Replacement:
    name: str
    usual: float
    values: Any


def _constant_in(tensor: Any) -> float | None:
    is_constant = tensor.is_floating_point() and tensor.numel() and bool(tensor.min() == tensor.max())
    return float(tensor.min()) if is_constant else None


def values_in(model: Any) -> list[Any]:
    return [own.detach().cpu() for own in model.parameters()] if isinstance(model, torch.nn.Module) else []


def adopt(values: list[Any], model: Any) -> None:
    """A solution that writes sqrt(5) as 2.236 draws slightly other weights, and its kernel may be right."""
    for own in (parameter.detach() for parameter in model.parameters()):
        for value in values:
            if (value.shape, value.dtype) == (own.shape, own.dtype) and value.allclose(own.cpu(), 1e-3, 1e-7):
                own.copy_(value)
                break


def replace_constants(model: Any) -> list[Replacement]:
    """In the reference."""
    replacements = []
    for name, parameter in model.named_parameters() if isinstance(model, torch.nn.Module) else ():
        if (usual := _constant_in(parameter.detach())) is not None:
            parameter.detach().copy_(other_values(name, parameter.detach()))
            replacements.append(Replacement(name, usual, parameter.detach().cpu()))
    return replacements


def apply(replacements: list[Replacement], model: Any) -> None:
    """To a solution, which may have other names. What it has no place for, it is taken to ignore."""
    held = dict(model.named_parameters()) | dict(model.named_buffers())
    for label, module in model.named_modules():
        plain = {name: own for name, own in vars(module).items() if isinstance(own, torch.Tensor)}
        held |= {f"{label}.{name}".lstrip("."): own for name, own in plain.items()}
    free = {name: own.detach() for name, own in held.items()}
    # Those of the same name first, and the rest in their order.
    for own in sorted(replacements, key=lambda own: own.name not in held):
        alike = [
            name
            for name, tensor in free.items()
            if tensor.numel() == own.values.numel() and _constant_in(tensor) == own.usual
        ]
        if alike:
            tensor = free.pop(own.name if own.name in alike else alike[0])
            tensor.copy_(own.values.reshape(tensor.shape))
