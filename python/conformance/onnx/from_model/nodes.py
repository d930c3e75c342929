"""From one node of a model to a case with its shapes, types and attributes, and with values of its own."""

from __future__ import annotations

import math
from typing import Any

import onnx

from conformance.onnx.from_model.shapes import Known, Shapes
from conformance.onnx.operators import MICROSOFT, OnnxOperator, find_by_type
from conformance.onnx.reading import (
    FLOATS,
    NotImportableError,
    by_parameter,
    read_attributes,
    with_contract_heads,
)

# Nodes of which a contract covers the usual use.
_IN_PART = {
    (op.domain, op.op_type): op
    for op in (
        OnnxOperator("softmax", "", "Softmax", ("X",), ("Y",), ("axis",)),
        OnnxOperator(
            "layer_norm",
            "",
            "LayerNormalization",
            ("X", "scale", "bias"),
            ("Y",),
            ("axis", "epsilon"),
            {"stash_type": 1},
        ),
        OnnxOperator(
            "rms_norm",
            "",
            "SimplifiedLayerNormalization",
            ("X", "scale"),
            ("Y",),
            ("axis", "epsilon"),
            {"stash_type": 1},
        ),
        OnnxOperator(
            "add_rms_norm",
            MICROSOFT,
            "SkipSimplifiedLayerNormalization",
            ("X", "residual", "scale"),
            ("Y",),
            ("epsilon",),
        ),
    )
}
_DEFAULTS: dict[str, dict[str, object]] = {"add_rms_norm": {"epsilon": 1e-12}}
_FILLS = {"scale": [0.5, 1.5], "decay": [-1, 0], "beta": [0, 1], "decay_scale": [-2, -0.1]}
_MOST_COPIED = 16


def _float_contents(
    op: str, name: str, tensor: Known, inputs: dict[str, Known], heads: int
) -> dict[str, Any]:
    if tensor.values is not None and 0 < tensor.values.size <= _MOST_COPIED:
        return {"values": [x if math.isfinite(x) else str(x) for x in map(float, tensor.values.flat)]}
    if name in ("cos_cache", "sin_cache"):
        return {"fill": {"rotary": {"part": name[:3], "width": tensor.shape[-1]}}}
    if (op, name) == ("linear_attention", "key"):
        # A delta rule is stable only with keys of about unit length.
        return {"fill": {"normal": [0, (inputs["query"].shape[-1] / heads) ** -0.5]}}
    return {"fill": {"uniform": _FILLS[name]} if name in _FILLS else {"normal": [0, 1]}}


def _integer_contents(
    op: str, name: str, tensor: Known, inputs: dict[str, Known], past: int
) -> dict[str, Any]:
    if name == "position_ids":
        tokens = max(tensor.shape[-1:], default=1)
        # Position 0 rotates nothing, and one outside the tables may be refused.
        rows = inputs["cos_cache"].shape[0] if "cos_cache" in inputs else tokens
        return {"fill": {"ramp": [max(min(past or int(tokens == 1), rows - tokens), 0), 1], "period": tokens}}
    if op != "group_query_attention":
        raise NotImportableError(f"no values can be made for its {name}")
    tokens = inputs["query"].shape[1]
    room = inputs["past_key"].shape[2] if "past_key" in inputs else 0
    # A cache of a fixed size is empty before a prompt, and filled by a decode step.
    total = tokens + past if room == past else max(room, 1) if tokens == 1 else tokens
    if name == "seqlens_k":
        return {"fill": {"constant": total - 1}}
    return {"fill": {"constant": total}, "memory": "host"}


def _inputs_of(op: OnnxOperator, node: onnx.NodeProto, shapes: Shapes) -> dict[str, Known]:
    if unknown := [name for name in node.input if name and name not in shapes]:
        place = list(node.input).index(unknown[0])
        raise NotImportableError(f"the shape of its input {place} could not be worked out")
    inputs = by_parameter(op.inputs, list(node.input), shapes, "input")
    if not inputs or next(iter(inputs.values())).dtype not in FLOATS:
        raise NotImportableError(f"it does not work on {', '.join(FLOATS)}")
    return inputs


def case_of(node: onnx.NodeProto, shapes: Shapes, past: int, opset: int) -> dict[str, Any]:
    """`past` is the number of tokens before this call's."""
    domain = "" if node.domain == "ai.onnx" else node.domain
    op = find_by_type(domain, node.op_type) or _IN_PART.get((domain, node.op_type))
    if op is None:
        has_graph = any(attribute.HasField("g") for attribute in node.attribute)
        raise NotImportableError(
            "its graphs are not looked into" if has_graph else "no bundled operator matches"
        )
    inputs = _inputs_of(op, node, shapes)
    attributes: dict[str, Any] = _DEFAULTS.get(op.id, {}) | read_attributes(node, op)
    if op.id in ("softmax", "layer_norm"):
        axis = attributes.pop("axis", 1 if op.id == "softmax" and opset < 13 else -1)
        if axis not in (-1, len(inputs["X"].shape) - 1):
            raise NotImportableError("it works along another axis than the last")
    attributes = with_contract_heads(attributes)
    if attributes.get("to", "float32") not in FLOATS:
        raise NotImportableError(f"it does not work on {', '.join(FLOATS)}")

    def tensor(name: str, own: Known) -> dict[str, Any]:
        contents = (
            _float_contents(op.id, name, own, inputs, attributes.get("q_num_heads", 1))
            if own.dtype in FLOATS
            else _integer_contents(op.id, name, own, inputs, past)
        )
        return {"dtype": own.dtype, "shape": own.shape, **contents}

    case = {
        "op": op.id,
        "attrs": attributes,
        "inputs": {name: tensor(name, own) for name, own in inputs.items()},
    }
    return case | (
        {"outputs": ["decay", "beta"]} if op.id == "linear_attention_gate" and "b" in inputs else {}
    )
