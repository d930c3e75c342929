"""Writes a program of the contracts' operators as an ONNX model."""

import math
from typing import Any

from onnx import ModelProto, NodeProto, TensorProto, helper

from conformance.onnx.operators import MICROSOFT, find_by_id

ELEMENT_TYPES = {
    "float32": TensorProto.FLOAT,
    "float16": TensorProto.FLOAT16,
    "bfloat16": TensorProto.BFLOAT16,
    "float64": TensorProto.DOUBLE,
    "int8": TensorProto.INT8,
    "uint8": TensorProto.UINT8,
    "int32": TensorProto.INT32,
    "int64": TensorProto.INT64,
}
# Later additions. Left out at these values, so that older runtimes take the node.
IMPLIED: dict[str, dict[str, object]] = {
    "gated_rms_norm": {"activation": "silu"},
    "group_query_attention": {"causal": 1},
    "linear_attention": {"state_window": 0},
    "causal_conv_with_state": {"state_window": 0, "dilation": 1, "channels_last": 0},
}

# A name, a type, and a shape or None.
Value = tuple[str, str, tuple[int, ...] | None]


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def _step(self, op_type: str, source: str, *integer_lists: list[int], **attributes: Any) -> str:
        inputs = [source]
        for integers in integer_lists:
            inputs.append(f"/constant{len(self.constants)}")
            self.constants.append(
                helper.make_tensor(inputs[-1], TensorProto.INT64, [len(integers)], integers)
            )
        self.nodes.append(helper.make_node(op_type, inputs, [f"/view{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])

    def _operand(self, operand: dict[str, Any]) -> str:
        name = str(operand["tensor"])
        if "columns" in operand:
            first, count = operand["columns"]
            name = self._step("Slice", name, [first], [first + count], [-1])
        if "offset" in operand:
            size = math.prod(operand["shape"])
            name = self._step(
                "Slice", self._step("Reshape", name, [-1]), [operand["offset"]], [operand["offset"] + size]
            )
        return self._step("Reshape", name, operand["shape"], allowzero=1) if "shape" in operand else name

    def add(self, node: dict[str, Any]) -> None:
        op = find_by_id(node["op"])
        if op is None:
            raise NotImplementedError(f"{node['op']} has no ONNX form")
        attributes = {
            key: value for key, value in node["attrs"].items() if IMPLIED.get(op.id, {}).get(key) != value
        }
        if "to" in attributes:
            if attributes["to"] not in ELEMENT_TYPES:
                raise ValueError(f"there is no type {attributes['to']}")
            attributes["to"] = ELEMENT_TYPES[attributes["to"]]
        inputs = [self._operand(node["inputs"][name]) if name in node["inputs"] else "" for name in op.inputs]
        outputs = [node["outputs"].get(name, "") for name in op.outputs]
        for names in (inputs, outputs):
            while names and not names[-1]:
                names.pop()
        self.nodes.append(helper.make_node(op.op_type, inputs, outputs, domain=op.domain, **attributes))


def build_model(nodes: list[dict[str, Any]], inputs: list[Value], outputs: list[Value]) -> ModelProto:
    graph = _Graph()
    for node in nodes:
        graph.add(node)
    ends = [
        [helper.make_tensor_value_info(name, ELEMENT_TYPES[dtype], shape) for name, dtype, shape in values]
        for values in (inputs, outputs)
    ]
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid(MICROSOFT, 1)]
    proto = helper.make_graph(graph.nodes, "program", ends[0], ends[1], graph.constants)
    return helper.make_model(proto, opset_imports=opsets, ir_version=10)
