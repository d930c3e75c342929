"""A backward pass as a function of its own, for a kernel and its reference alike."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from conformance.tracing.host_mode import Tensors
from conformance.tracing.reference import Arguments, DefinitionError, name_results

GRADIENT = "grad_"


@dataclass(frozen=True)
class Backward:
    """Takes the inputs and the outputs' gradients by name, and gives the gradients of those in `wanted`."""

    forward: Any
    arguments: Arguments
    wanted: tuple[str, ...]

    def __call__(self, **tensors: Any) -> Tensors:
        leaves = {name: tensors[name].detach().requires_grad_() for name in self.wanted}
        with torch.enable_grad():
            results = name_results(self.arguments.call(self.forward, tensors | leaves), {})
        outputs = {name: result for name, result in results.items() if result.requires_grad}
        if not outputs:
            raise DefinitionError("no output of it has a gradient")
        incoming = [tensors[GRADIENT + name] for name in outputs]
        found = torch.autograd.grad(
            list(outputs.values()), list(leaves.values()), incoming, materialize_grads=True
        )
        return {GRADIENT + name: gradient for name, gradient in zip(leaves, found, strict=True)}
