"""The operators as a model written in PyTorch would have them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from conformance.adapters.shared.tensors import Named, as_rows, read

Function = Callable[..., Any]

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Eager code rounds what passes from one of their kernels to the next.
OF_SEVERAL_KERNELS = ("add_rms_norm", "silu_and_mul", "gated_rms_norm")


def _add_rms_norm(x: Any, residual: Any, scale: Any, epsilon: float) -> tuple[Any, Any]:
    total = x + residual
    return functional.rms_norm(total, scale.shape, scale, epsilon), total


def _silu_and_mul(x: Any) -> Any:
    gate, up = x.chunk(2, -1)
    return functional.silu(gate) * up


def _gated_rms_norm(x: Any, scale: Any, gate: Any, epsilon: float, is_silu: bool) -> Any:
    opening = functional.silu(gate) if is_silu else gate.sigmoid()
    return functional.rms_norm(x, scale.shape, scale, epsilon) * opening


def operators(build: Callable[[Function], Function]) -> dict[str, Function]:
    """By id. `build` is applied once to each function of tensors."""
    sigmoid_of = build(lambda x: torch.sigmoid(x))
    softplus_of = build(lambda x: functional.softplus(x))
    softmax_of = build(lambda x: torch.softmax(x, -1))
    rms_norm_of = build(lambda x, scale, epsilon: functional.rms_norm(x, scale.shape, scale, epsilon))
    layer_norm_of = build(lambda x, scale, *rest: functional.layer_norm(x, scale.shape, scale, *rest))
    add_rms_norm_of = build(_add_rms_norm)
    silu_and_mul_of = build(_silu_and_mul)
    gated_of = build(_gated_rms_norm)

    def sigmoid(inputs: Named, outputs: Named, attrs: Named) -> Any:
        (x,) = read(inputs, "X")
        return sigmoid_of(x.flatten()).view(x.shape)

    def softplus(inputs: Named, outputs: Named, attrs: Named) -> Any:
        (x,) = read(inputs, "X")
        return softplus_of(x.flatten()).view(x.shape)

    def softmax(inputs: Named, outputs: Named, attrs: Named) -> Any:
        (x,) = read(inputs, "X")
        return softmax_of(as_rows(x)).view(x.shape)

    def rms_norm(inputs: Named, outputs: Named, attrs: Named) -> Any:
        x, scale = read(inputs, "X", "scale")
        return rms_norm_of(as_rows(x, scale.numel()), scale.flatten(), attrs["epsilon"]).view(x.shape)

    def layer_norm(inputs: Named, outputs: Named, attrs: Named) -> Any:
        x, scale, bias = read(inputs, "X", "scale", "bias")
        return layer_norm_of(as_rows(x), scale, bias, attrs["epsilon"]).view(x.shape)

    def add_rms_norm(inputs: Named, outputs: Named, attrs: Named) -> Any:
        x, residual, scale = read(inputs, "X", "residual", "scale")
        return [
            y.view(x.shape) for y in add_rms_norm_of(as_rows(x), as_rows(residual), scale, attrs["epsilon"])
        ]

    def silu_and_mul(inputs: Named, outputs: Named, attrs: Named) -> Any:
        (x,) = read(inputs, "X")
        return silu_and_mul_of(as_rows(x)).view(outputs["Y"].shape)

    def gated_rms_norm(inputs: Named, outputs: Named, attrs: Named) -> Any:
        x, scale, gate = read(inputs, "X", "scale", "gate")
        rows, gates = as_rows(x, scale.numel()), as_rows(gate, scale.numel())
        is_silu = attrs["activation"] != "sigmoid"
        return gated_of(rows, scale.flatten(), gates, attrs["epsilon"], is_silu).view(x.shape)

    listed = (sigmoid, softplus, softmax, rms_norm, layer_norm, add_rms_norm, silu_and_mul, gated_rms_norm)
    return {function.__name__: function for function in listed}
