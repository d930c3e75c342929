"""Answers the questions about a reference that only the process which has it can."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from conformance.tracing.arguments import DefinitionError
from conformance.tracing.graph import name_of
from conformance.tracing.host_mode import HostMode, Tensors
from conformance.tracing.program import Program
from conformance.tracing.recorder import UntraceableError, recording
from conformance.tracing.reference import Reference
from conformance.worker.tensor import TYPES, Tensor, plain_to_torch

Message = dict[str, Any]


@dataclass(frozen=True)
class Recording:
    # None if the reference raises.
    program: Program | None
    rejection: str = ""
    # Whether it takes the inputs, but then does what cannot be checked against.
    is_untraceable: bool = False

    @property
    def needs_values(self) -> bool:
        """Whether other values of the same types and shapes may give another answer."""
        return self.program is None or self.program.reads_values or self.program.has_indices


def key_of(question: Message) -> str:
    """The same for calls of one kind, whatever their values."""
    kinds = {name: [own["dtype"], list(own["shape"])] for name, own in question["inputs"].items()}
    return json.dumps([question["op"], question["attributes"], kinds], sort_keys=True)


def copy_on_host(tensor: Any) -> Any:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor.detach())


def tensor_in(described: Message) -> Any:
    """From its type, its shape, and its bytes or their address."""
    if described.get("address") and 0 not in described["shape"]:
        place = (described["address"], described["dtype"], tuple(described["shape"]), described["device"])
        return plain_to_torch(Tensor(*place))
    tensor = torch.empty(described["shape"], dtype=getattr(torch, described["dtype"]), device="cpu")
    if described.get("bytes"):
        memoryview(tensor.view(-1).view(torch.uint8).numpy())[:] = described["bytes"]
    return tensor


def refuse_unusable(program: Program) -> None:
    if not program.outputs:
        raise DefinitionError("the reference returns no tensor, and changes none of its inputs")
    empty = {place.storage for step in program.steps if "empty" in step.name for place in step.targets}
    for name, place in program.outputs.items():
        if place.storage in empty - program.written and place.numel():
            raise DefinitionError(f"the reference never writes its {name}")
        if name_of(place.dtype) not in TYPES:
            raise DefinitionError(f"the reference's {name} is {name_of(place.dtype)}, which is not supported")


def describe(references: Mapping[str, Reference]) -> Message:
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


def _stand_in(example: Any, described: Message | None) -> Any:
    if described is None:
        return example
    dtype, shape = getattr(torch, described["dtype"]), described["shape"]
    if (example.dtype, list(example.shape)) == (dtype, shape):
        return example
    return torch.full(shape, 0.5 if dtype.is_floating_point else 0, dtype=dtype, device="cpu")


def record(reference: Reference, question: Message, given: Tensors | None) -> Recording:
    """Without `given` inputs, it is run on stand-ins. Raises DefinitionError."""
    dense = {
        name: (given or {}).get(name, _stand_in(example, None if given else question["inputs"].get(name)))
        for name, example in reference.example.items()
    }
    try:
        inputs = reference.inputs_from(dense, question["attributes"])
        with reference.changed(question["attributes"]), recording(inputs) as recorder:
            results = reference.results(inputs)
        program = recorder.finished(results)
        program.is_of_a_loop = reference.is_loop
    except UntraceableError as error:
        raise DefinitionError(f"the reference cannot be checked against: {error}") from None
    except Exception as error:
        return Recording(None, f"{type(error).__name__}: {error}")
    if tuple(program.outputs) != reference.outputs:
        return Recording(None, f"its results would be {', '.join(program.outputs)}")
    if strange := [name for name, place in program.outputs.items() if name_of(place.dtype) not in TYPES]:
        return Recording(None, f"{strange[0]} would be {program.outputs[strange[0]].dtype}")
    return Recording(program)


def run_as_written(reference: Reference, question: Message, given: Tensors) -> Tensors | str:
    """Its own results on the CPU, with whatever fused operators it takes there. Or else why it raises."""
    try:
        inputs = reference.arranged(
            {name: copy_on_host(given.get(name, own)) for name, own in reference.example.items()},
            question["attributes"],
        )
        with reference.changed(question["attributes"]), torch.no_grad(), HostMode(inputs) as mode:
            results = reference.results(inputs)
        return {name: copy_on_host(mode.own(own)) for name, own in results.items()}
    except Exception as error:
        return f"{type(error).__name__}: {error}"
