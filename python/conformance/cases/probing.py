"""Tries the reference on other inputs, to learn what it takes. Only the process that has it can."""

from __future__ import annotations

import contextlib
import warnings
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from conformance.cases.recipe import Attributes
from conformance.tracing.axes import Shapes, shapes_of
from conformance.tracing.host_mode import HostMode, Tensors, tensors_in
from conformance.tracing.program import PRODUCTS, Program, by_name, multiplications_of, name_of_operator
from conformance.tracing.recorder import recording, without_fused_libraries
from conformance.tracing.reference import Reference

# A multiplication in a product costs so many times less than an element of a result.
_PRODUCT_SPEED = 16
# Beyond so many elements, tensors that have none are quicker.
_MOST_REAL = 1 << 21
_HARMLESS = ("_to_copy", "_unsafe_view", "_softmax", "_local_scalar_dense")


@dataclass(frozen=True)
class Answer:
    outputs: Shapes
    # In elements.
    cost: int
    steps: int


class _Counter(HostMode):
    """Several times as quick as a recorder."""

    cost = steps = 0

    def dispatch(self, operator: Any, args: Any, kwargs: Any) -> Any:
        name = name_of_operator(operator)
        # These may trust their callers with shapes, and overrun. Without elements they can only raise.
        if name.startswith(("_", "native_")) and name not in _HARMLESS:
            hollow = tree_map_only(torch.Tensor, lambda own: own.to("meta"), (args, kwargs))
            with contextlib.suppress(NotImplementedError):
                operator(*hollow[0], **hollow[1])
        result = super().dispatch(operator, args, kwargs)
        self.steps += 1
        self.cost += 0 if operator.is_view else sum(own.numel() for own in tensors_in(result))
        if name in PRODUCTS:
            self.cost += multiplications_of(name, by_name(operator, args, kwargs)) // _PRODUCT_SPEED
        return result


def cost_of(program: Program) -> int:
    return program.work.elements + program.work.multiplications // _PRODUCT_SPEED


class Prober:
    """`program` is the reference's on its example."""

    def __init__(self, reference: Reference, program: Program) -> None:
        self.reference, self.program = reference, program
        # On a GPU, an index out of range would end the process.
        self._on_host = replace(reference, device=torch.device("cpu"))
        held = sum(own.numel() for own in program.constants.values())
        self.needs_values = program.reads_values or cost_of(program) + held <= _MOST_REAL

    def hollow(self, shapes: Shapes) -> Tensors:
        example = self.reference.example
        return {
            name: torch.empty(shapes[name], dtype=own.dtype, device="meta") for name, own in example.items()
        }

    def example_to_probe(self) -> Tensors:
        """Without its elements, if it is large and the reference can do without them."""
        example = self.reference.example
        hollow = self.hollow(shapes_of(example))
        return example if self.needs_values or self.recorded(hollow) is None else hollow

    def recorded(
        self, tensors: Tensors, attributes: Attributes | None = None
    ) -> tuple[Program, Tensors] | None:
        """With its results. None if the reference raises, or if a length in its inputs is beyond its axis."""
        with contextlib.suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            inputs = (
                tensors
                if any(own.is_meta for own in tensors.values())
                else self._on_host.inputs_from(tensors, attributes)
            )
            with self.reference.changed(attributes or {}), recording(inputs) as recorder:
                results = self._on_host.results(inputs)
            program = recorder.finished(results)
            if not program.is_outside_the_domain_of(self.program):
                return program, {name: recorder.own(own) for name, own in results.items()}
        return None

    def answer(self, tensors: Tensors) -> Answer | None:
        """Unless it `needs_values`, the tensors may be on the device "meta"."""
        if self.program.reads_values:
            found = self.recorded(tensors)
            return found and Answer(shapes_of(found[1]), cost_of(found[0]), len(found[0].steps))
        with contextlib.suppress(Exception), warnings.catch_warnings(), without_fused_libraries():
            warnings.simplefilter("ignore")
            inputs = {name: own.clone() for name, own in tensors.items()}
            with self.reference.changed({}), torch.no_grad(), _Counter(inputs) as counter:
                results = self.reference.results(inputs)
            is_resized = any(inputs[name].shape != own.shape for name, own in tensors.items())
            if tuple(results) == self.reference.outputs and is_resized <= self.program.resizes_an_input:
                return Answer(shapes_of(results), counter.cost, counter.steps)
        return None
