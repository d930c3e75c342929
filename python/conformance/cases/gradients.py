"""A backward pass as a function of its own, for a kernel and its reference alike."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from conformance.cases.drawing import generator_for
from conformance.tracing.arguments import Callee, DefinitionError
from conformance.tracing.host_mode import Tensors
from conformance.tracing.program import ATTENTION, PRODUCTS, Program

GRADIENT = "grad_"
_CONSTANTS = re.compile(
    "mask|target|label|true|teacher|cos|sin$|sin_|freq|slope|scale|zero|mean|var|noise", re.IGNORECASE
)


@dataclass(frozen=True)
class Differentiable:
    """The inputs and parameters that get a gradient, and the outputs that take one. None stands for all."""

    wanted: tuple[str, ...]
    outputs: tuple[str, ...] | None = None
    # Those of the outputs that the kernel has cut off from autograd, without saying so.
    detached: tuple[str, ...] = ()
    # Those of the wanted for which its backward pass gives None.
    lacking: tuple[str, ...] = ()
    why_none: str = "it has none"


def trained_as_a_rule(program: Program, floats: Sequence[str]) -> tuple[str, ...]:
    """Activations and weights. Masks, tables and all but the first inputs of a loss often get no gradient."""
    if not floats:
        return ()
    first, results = program.inputs[floats[0]].shape, [own.shape for own in program.outputs.values()]
    has_product = any(step.name in (*PRODUCTS, ATTENTION) for step in program.steps)
    floats = [name for name in floats if name == floats[0] or not _CONSTANTS.search(name)]
    if all(len(own) < min(len(first), 2) for own in results):
        return tuple(floats[: 1 + has_product])
    return tuple(
        name
        for name in floats
        if has_product
        or "state" in name
        or program.inputs[name].shape in (first, *results)
        or len(program.inputs[name].shape) == 1
    )


def writable(leaves: Tensors, written: Collection[str]) -> Tensors:
    """Autograd forbids a write to a leaf."""
    return {name: own.clone() if name in written else own for name, own in leaves.items()}


@dataclass(frozen=True)
class Backward:
    """Takes the inputs and the outputs' gradients by name, and gives the gradients that are wanted."""

    forward: Callable[[Tensors], Tensors]
    parts: Differentiable
    callee: Callee
    written: tuple[str, ...] = ()

    def __call__(self, **tensors: Any) -> Tensors:
        wanted, chosen = self.parts.wanted, self.parts.outputs
        inputs = [name for name in wanted if name in tensors]
        only = self.callee.only_gradient
        frozen = [name for name in inputs if only and name != inputs[only - 1]]
        with torch.inference_mode(False), torch.enable_grad():
            leaves = {name: tensors[name].detach().requires_grad_() for name in inputs if name not in frozen}
            results = self.forward(tensors | writable(leaves, self.written))
        leaves |= {name: self.callee.parameters[name].tensor for name in wanted if name not in tensors}
        outputs = {
            name: own for name, own in results.items() if own.requires_grad and name in (chosen or results)
        }
        if not outputs:
            raise DefinitionError("no output of it has a gradient")
        incoming = [tensors[GRADIENT + name] for name in outputs]
        found = torch.autograd.grad(
            list(outputs.values()), list(leaves.values()), incoming, materialize_grads=True
        )
        gradients = dict(zip(leaves, found, strict=True)) | {
            own: torch.zeros_like(tensors[own]) for own in frozen
        }
        return {GRADIENT + name: gradients[name] for name in dict.fromkeys([*inputs, *wanted])}


def incoming_gradients(outputs: Mapping[str, Mapping[str, Any]], seed: int) -> Tensors:
    """For outputs with these types and shapes."""
    generator = generator_for(seed, "incoming gradients")
    return {
        GRADIENT + name: torch.randn(output["shape"], generator=generator, dtype=torch.float32).to(dtype)
        for name, output in sorted(outputs.items())
        if (dtype := getattr(torch, output["dtype"])).is_floating_point
    }


def has_own_backward(results: Tensors) -> bool:
    """Whether anything but PyTorch's own operators is to give their gradients."""
    pending, seen = [own.grad_fn for own in results.values()], set()
    while pending:
        if (node := pending.pop()) is None or node in seen:
            continue
        seen.add(node)
        if getattr(torch._C._functions, type(node).__name__, None) is not type(node):
            return True
        pending += [own for own, _ in node.next_functions]
    return False
