"""Answers the questions of harness/outside/traced_operator.cpp."""

from __future__ import annotations

import functools
import json
import random
from collections.abc import Mapping
from typing import Any

import torch

from conformance.tracing.arguments import DefinitionError
from conformance.tracing.estimate import estimate
from conformance.tracing.graph import Value, encode, name_of, needed_for
from conformance.tracing.host_mode import Tensors
from conformance.tracing.reference import Reference
from conformance.tracing.tracer import UntraceableError, trace
from conformance.worker.tensor import TYPES

Message = dict[str, Any]
Outputs = dict[str, tuple[Value, Any]]

_OUTPUT_TYPES = TYPES.keys() - {"float64"}


def copy_on_host(tensor: Any) -> Any:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor.detach())


def tensor_in(described: Message) -> Any:
    """From its type, its shape and its bytes."""
    tensor = torch.empty(described["shape"], dtype=getattr(torch, described["dtype"]), device="cpu")
    if described["bytes"]:
        memoryview(tensor.view(-1).view(torch.uint8).numpy())[:] = described["bytes"]
    return tensor


def refuse_unusable(outputs: Outputs) -> None:
    if not outputs:
        raise DefinitionError("the reference returns no tensor, and changes none of its inputs")
    for name, (_, dtype) in outputs.items():
        if name_of(dtype) not in _OUTPUT_TYPES:
            raise DefinitionError(f"the reference's {name} is {name_of(dtype)}; cast it to the kernel's type")


def lacking_rule(outputs: Outputs) -> str:
    nodes = needed_for(value for value, _ in outputs.values())
    return next((node.name for node in nodes if node.op == "no_rule"), "")


def as_answer(outputs: Outputs) -> Message:
    answer = encode(outputs)
    lacking = lacking_rule(outputs)
    return {"lacking": lacking, "outputs": answer["outputs"]} if lacking else answer


def _describe(references: Mapping[str, Reference]) -> Message:
    operators = [
        {
            "id": name,
            "inputs": list(reference.example),
            "outputs": reference.outputs,
            "attributes": {
                key: int(own) if type(own) is bool else own for key, own in reference.attributes.items()
            },
        }
        for name, reference in references.items()
    ]
    return {"operators": operators}


def _stand_in(example: Any, described: Message | None, integer: int) -> Any:
    if described is None:
        return example
    if "bytes" in described:
        return tensor_in(described)
    dtype, shape = getattr(torch, described["dtype"]), described["shape"]
    if (example.dtype, list(example.shape)) == (dtype, shape):
        return example
    return torch.full(shape, 0.5 if dtype.is_floating_point else integer, dtype=dtype, device="cpu")


def _follow(reference: Reference, question: Message) -> Message:
    attributes = {
        key: type(reference.attributes[key])(value) for key, value in question["attributes"].items()
    }
    function = functools.partial(reference.results, **attributes)
    # Zero suits an index, and one a divisor.
    for integer in (0, 1):
        inputs: Tensors = {
            name: _stand_in(example, question["inputs"].get(name), integer)
            for name, example in reference.example.items()
        }
        try:
            if question["ask"] == "estimate":
                outputs = estimate(function, inputs, reference)
            else:
                with reference.scope():
                    outputs = trace(function, reference.inputs_from(inputs))
            break
        except UntraceableError as error:
            raise DefinitionError(f"the reference cannot be traced: {error}") from None
        except Exception as error:
            rejection = f"{type(error).__name__}: {error}"
    else:
        return {"rejection": rejection}
    if tuple(outputs) != reference.outputs:
        return {"rejection": f"its results would be {', '.join(outputs)}"}
    if strange := [name for name, (_, dtype) in outputs.items() if name_of(dtype) not in _OUTPUT_TYPES]:
        return {"rejection": f"{strange[0]} would be {outputs[strange[0]][1]}"}
    return as_answer(outputs)


def _draw(reference: Reference, seed: int) -> Message:
    dice = random.Random(seed)
    sizes = {}
    for axis, size in reference.axes.sizes.items():
        near_a_power = max(2 ** dice.randint(0, (2 * size).bit_length()) + dice.randint(-1, 1), 1)
        sizes[axis] = dice.choice([size, dice.randint(1, 2 * size), near_a_power, near_a_power])
    drawn = {}
    for name, shape in reference.axes.shapes_at(sizes).items():
        example = reference.example[name]
        is_free = example.is_floating_point() or example.numel() == 0
        fill = (
            "" if is_free else '"fill": ' + json.dumps({"uniform": [int(example.min()), int(example.max())]})
        )
        drawn[name] = {"dtype": name_of(example.dtype), "shape": shape, "contents": fill}
    return drawn


def answer(references: Mapping[str, Reference], question: Message) -> Message:
    if question["ask"] == "describe":
        return _describe(references)
    reference = references[question["op"]]
    return _draw(reference, question["seed"]) if question["ask"] == "draw" else _follow(reference, question)
