"""A backward pass as a function of its own, for a kernel and its reference alike."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from conformance.cases.variations import generator_for
from conformance.tracing.arguments import DefinitionError
from conformance.tracing.host_mode import Tensors

GRADIENT = "grad_"


@dataclass(frozen=True)
class Backward:
    """Takes the inputs and the outputs' gradients by name, and gives the gradients of those in `wanted`."""

    forward: Callable[[Tensors], Tensors]
    wanted: tuple[str, ...]

    def __call__(self, **tensors: Any) -> Tensors:
        with torch.inference_mode(False), torch.enable_grad():
            leaves = {name: tensors[name].detach().requires_grad_() for name in self.wanted}
            results = self.forward(tensors | leaves)
        outputs = {name: result for name, result in results.items() if result.requires_grad}
        if not outputs:
            raise DefinitionError("no output of it has a gradient")
        incoming = [tensors[GRADIENT + name] for name in outputs]
        found = torch.autograd.grad(
            list(outputs.values()), list(leaves.values()), incoming, materialize_grads=True
        )
        return {GRADIENT + name: gradient for name, gradient in zip(leaves, found, strict=True)}


def incoming_gradients(outputs: Mapping[str, Mapping[str, Any]], seed: int) -> Tensors:
    """For outputs with these types and shapes."""
    generator = generator_for(seed, "incoming gradients")
    return {
        GRADIENT + name: torch.randn(output["shape"], generator=generator, dtype=torch.float32).to(dtype)
        for name, output in sorted(outputs.items())
        if (dtype := getattr(torch, output["dtype"])).is_floating_point
    }
