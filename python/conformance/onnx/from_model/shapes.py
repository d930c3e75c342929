"""The type and shape of each tensor of an ONNX graph, once its open sizes are given. No weight is read."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

# Exporters compute shapes in the graph, so the values of small tensors are followed too.
_MOST_FOLLOWED = 1024
# ONNX Runtime's operators, of which ONNX has no schema: the outputs that are like the first input.
_LIKE_THEIR_INPUT = {
    **dict.fromkeys(("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), (0, 3)),
    **dict.fromkeys(("SimplifiedLayerNormalization", "RotaryEmbedding", "GatedRMSNorm", "GatedAdd"), (0,)),
    **dict.fromkeys(("Gelu", "FastGelu", "BiasGelu", "QuickGelu", "CausalConvWithState"), (0,)),
    "LinearAttentionGate": (0, 1),
}


@dataclass(frozen=True)
class Known:
    element_type: int
    shape: tuple[int, ...]
    values: Any = None

    @property
    def dtype(self) -> str:
        return str(helper.tensor_dtype_to_np_dtype(self.element_type).name)


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def open_sizes(model: onnx.ModelProto) -> set[str]:
    axes = (axis for value in model.graph.input for axis in value.type.tensor_type.shape.dim)
    return {axis.dim_param for axis in axes if axis.dim_value <= 0}


def _declared(declaration: onnx.TypeProto, size_of: Callable[[str], int | None]) -> Known | None:
    tensor = declaration.tensor_type
    is_fixed = [axis.HasField("dim_value") and axis.dim_value >= 0 for axis in tensor.shape.dim]
    sizes = [
        axis.dim_value if fixed else size_of(axis.dim_param)
        for axis, fixed in zip(tensor.shape.dim, is_fixed, strict=True)
    ]
    shape = tuple(size for size in sizes if size is not None)
    is_whole = tensor.elem_type and tensor.HasField("shape") and len(shape) == len(sizes)
    return Known(tensor.elem_type, shape) if is_whole else None


class Shapes(dict[str, Known]):
    """A tensor that is missing could not be worked out."""

    def __init__(self, model: onnx.ModelProto, sizes: dict[str, int]) -> None:
        graph = model.graph
        self._opsets = {re.sub("^ai.onnx$", "", own.domain): own.version for own in model.opset_import}
        for value in graph.input:
            if known := _declared(value.type, sizes.get):
                self[value.name] = known
        for tensor in graph.initializer:
            is_followed = math.prod(tensor.dims) <= _MOST_FOLLOWED and not tensor.external_data
            values = numpy_helper.to_array(tensor) if is_followed else None
            self[tensor.name] = Known(tensor.data_type, tuple(tensor.dims), values)
        stored = {value.name: value.type for value in (*graph.value_info, *graph.output)}
        for node in graph.node:
            # These libraries raise errors of every kind, and each only leaves some shapes unknown.
            with contextlib.suppress(Exception):
                self._infer(node)
            for name in stored.keys() & node.output:
                if known := _declared(stored[name], lambda own: sizes.get(own) if own else None):
                    self.setdefault(name, known)

    def _infer(self, node: onnx.NodeProto) -> None:
        given = {name: self[name] for name in node.input if name in self}
        if node.domain not in ("", "ai.onnx") or not onnx.defs.has(node.op_type):
            return self._infer_by_rule(node)
        values = {name: own.values for name, own in given.items() if own.values is not None}
        inferred = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(node.op_type, self._opsets[""]),
            node,
            {name: helper.make_tensor_type_proto(own.element_type, own.shape) for name, own in given.items()},
            {name: numpy_helper.from_array(own, name) for name, own in values.items()},
        )
        self.update(
            {name: known for name, own in inferred.items() if (known := _declared(own, lambda _: None))}
        )
        if node.op_type in ("Shape", "Size"):
            values = {name: numpy.broadcast_to(False, own.shape) for name, own in given.items()}
        is_small = all(name in self and math.prod(self[name].shape) <= _MOST_FOLLOWED for name in node.output)
        if is_small and all(name in values for name in node.input if name):
            # Only as a graph is it read by the model's opset.
            ends = (
                [helper.make_empty_tensor_value_info(name) for name in names]
                for names in (values, node.output)
            )
            graph = helper.make_graph([node], "node", next(ends), next(ends))
            results: Any = ReferenceEvaluator(graph, opsets=self._opsets).run(None, values)
            for name, result in zip(node.output, map(numpy.asarray, results), strict=True):
                self[name] = Known(helper.np_dtype_to_tensor_dtype(result.dtype), result.shape, result)

    def _infer_by_rule(self, node: onnx.NodeProto) -> None:
        first, attributes = self[node.input[0]], attributes_of(node)
        places, width = _LIKE_THEIR_INPUT.get(node.op_type, ()), first.shape[-1]
        if node.op_type == "MatMulNBits":
            places, width = (0,), attributes["N"]
        if node.op_type == "GroupQueryAttention":
            heads, packed = attributes["num_heads"], 0 if node.input[1] else 2 * attributes["kv_num_heads"]
            places, width = (0,), width // (heads + packed) * heads
        for place, name in enumerate(node.output):
            if name and place in places:
                self[name] = Known(first.element_type, (*first.shape[:-1], width))
