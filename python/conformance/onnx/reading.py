"""Reads an ONNX node in the terms of an operator's contract."""

import math
from collections.abc import Mapping
from typing import Any, TypeVar

import onnx

from conformance.onnx.operators import OnnxOperator

Item = TypeVar("Item")
FLOATS = ("float32", "float16", "bfloat16")


class NotImportableError(Exception):
    pass


def read_attributes(node: onnx.NodeProto, op: OnnxOperator) -> dict[str, object]:
    attributes: dict[str, object] = {}
    for attribute in node.attribute:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, bytes):
            value = value.decode(errors="replace").replace("$", "$$", value.startswith(b"$"))
        if attribute.name == "to":
            value = onnx.helper.tensor_dtype_to_np_dtype(value).name
        if attribute.name in op.attributes:
            attributes[attribute.name] = (
                value if not isinstance(value, float) or math.isfinite(value) else str(value)
            )
        elif op.neutral.get(attribute.name) != value:
            raise NotImportableError(f"the contract of {op.id} has no {attribute.name} = {value}")
    return attributes


def with_contract_heads(attributes: dict[str, Any]) -> dict[str, Any]:
    """The contract's kv_num_heads counts states, and its key heads follow from the shape of key."""
    value_heads = attributes.pop("v_num_heads", 0)
    return attributes | ({"kv_num_heads": value_heads} if value_heads else {})


def by_parameter(
    parameters: tuple[str, ...], names: list[str], arrays: Mapping[str, Item], kind: str
) -> dict[str, Item]:
    if any(names[len(parameters) :]):
        raise NotImportableError(f"the contract has only the {kind}s {', '.join(parameters)}")
    if absent := [name for name in names if name and name not in arrays]:
        raise NotImportableError(f"the data set has no {kind} {absent[0]}")
    return {parameter: arrays[name] for parameter, name in zip(parameters, names, strict=False) if name}
