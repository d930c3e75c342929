"""Answers the questions of harness/outside/traced_operator.cpp."""

from __future__ import annotations

import functools
import json
import random
from collections.abc import Callable, Mapping
from typing import Any

import torch

from conformance.worker.tensor import TYPES
from conformance.tracing.estimate import estimate
from conformance.tracing.graph import Value, encode, name_of, needed_for
from conformance.tracing.host_mode import Tensors
from conformance.tracing.reference import DefinitionError, Reference
from conformance.tracing.tracer import UntraceableError, trace

Message = dict[str, Any]
Outputs = dict[str, tuple[Value, Any]]

_OUTPUT_TYPES = TYPES.keys() - {"float64"}


def copy_on_host(tensor: Any) -> Any:
    return tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)


def trace_example(reference: Reference) -> Outputs:
    """Raises DefinitionError."""
    try:
        outputs = trace(reference.results, {name: copy_on_host(t) for name, t in reference.example.items()})
    except UntraceableError as error:
        raise DefinitionError(f"the reference cannot be traced: {error}") from None
    except Exception as error:
        raise DefinitionError(
            f"the reference fails on its example: {type(error).__name__}: {error}"
        ) from error
    if not outputs:
        raise DefinitionError("the reference returns no tensor, and changes none of its inputs")
    for name, (_, dtype) in outputs.items():
        if name_of(dtype) not in _OUTPUT_TYPES:
            raise DefinitionError(f"the reference's {name} is {name_of(dtype)}; cast it to the kernel's type")
    return outputs


def lacking_rule(outputs: Outputs) -> str:
    nodes = needed_for(value for value, _ in outputs.values())
    return next((node.name for node in nodes if node.op == "no_rule"), "")


def describe(references: Mapping[str, Reference]) -> Message:
    def attribute(value: Any) -> Message:
        is_float = isinstance(value, float)
        return {
            "kind": type(value).__name__,
            "value": str(value) if is_float or isinstance(value, str) else int(value),
        }

    operators = [
        {
            "id": name,
            "inputs": list(reference.example),
            "outputs": list(trace_example(reference)),
            "attributes": {key: attribute(value) for key, value in reference.attributes.items()},
        }
        for name, reference in references.items()
    ]
    return {"operators": operators}


def _stand_in(example: Any, described: Message, integer: int) -> Any:
    dtype, shape = getattr(torch, described["dtype"]), described["shape"]
    if described.get("bytes"):
        return torch.frombuffer(bytearray.fromhex(described["bytes"]), dtype=dtype).view(shape)
    if (example.dtype, list(example.shape)) == (dtype, shape):
        return copy_on_host(example)
    return torch.full(shape, 0.5 if dtype.is_floating_point else integer, dtype=dtype)


def _follow(how: Callable[..., Outputs], reference: Reference, question: Message) -> Message:
    attributes = {
        key: type(reference.attributes[key])(value) for key, value in question["attributes"].items()
    }
    # Zero suits an index, and one a divisor.
    for integer in (0, 1):
        inputs: Tensors = {
            name: _stand_in(example, question["inputs"][name], integer)
            for name, example in reference.example.items()
        }
        try:
            outputs = how(functools.partial(reference.results, **attributes), inputs)
            break
        except UntraceableError as error:
            raise DefinitionError(f"the reference cannot be traced: {error}") from None
        except Exception as error:
            rejection = f"{type(error).__name__}: {error}"
    else:
        return {"rejection": rejection}
    if strange := [name for name, (_, dtype) in outputs.items() if name_of(dtype) not in _OUTPUT_TYPES]:
        return {"rejection": f"{strange[0]} would be {outputs[strange[0]][1]}"}
    answer = encode(outputs)
    return (
        {"lacking": lacking, "outputs": answer["outputs"]} if (lacking := lacking_rule(outputs)) else answer
    )


def _draw(reference: Reference, seed: int) -> Message:
    dice = random.Random(seed)
    sizes = {}
    for axis, size in reference.sizes.items():
        near_a_power = max(2 ** dice.randint(0, (2 * size).bit_length()) + dice.randint(-1, 1), 1)
        sizes[axis] = dice.choice([size, dice.randint(1, 2 * size), near_a_power, near_a_power])
    drawn = {}
    for name, shape in reference.shapes_at(sizes).items():
        example = reference.example[name]
        is_free = example.is_floating_point() or example.numel() == 0
        fill = (
            "" if is_free else '"fill": ' + json.dumps({"uniform": [int(example.min()), int(example.max())]})
        )
        drawn[name] = {"dtype": name_of(example.dtype), "shape": shape, "contents": fill}
    return drawn


def answer(references: Mapping[str, Reference], question: Message) -> Message:
    if question["ask"] == "describe":
        return describe(references)
    reference = references[question["op"]]
    if question["ask"] == "draw":
        return _draw(reference, question["seed"])
    return _follow({"trace": trace, "estimate": estimate}[question["ask"]], reference, question)
