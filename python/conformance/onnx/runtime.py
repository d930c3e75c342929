"""The installed onnxruntime package as an implementation. It reads and writes the harness's own buffers."""

import functools
import json
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from onnxruntime.capi import _pybind_state as state

from conformance.onnx.model import ELEMENT_TYPES, Value, build_model
from conformance.onnx.operators import OPERATORS, find_by_id
from conformance.worker.implementation import Implementation, Operator, Tensors

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
PROVIDER = CUDA if CUDA in onnxruntime.get_available_providers() else CPU
FEATURES = "window softcap bias sinks"
REFUSALS = (state.Fail, state.InvalidArgument, state.InvalidGraph, state.RuntimeException, RuntimeError)
# Its words for an attribute that this provider or version does not have.
LACKS = ("Unrecognized attribute", "CUDA EP only")


@functools.lru_cache(maxsize=32)
def _session(
    nodes: str, inputs: tuple[Value, ...], outputs: tuple[Value, ...], stream: int, optimise: bool | None
) -> tuple[Any, Counter[str]]:
    """Unless `optimise` is None, also counts the nodes that are left."""
    options = onnxruntime.SessionOptions()
    levels = onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if optimise else levels.ORT_DISABLE_ALL
    options.log_severity_level = 4
    # Several workers share the cores, and idle threads would spin.
    options.intra_op_num_threads = 2
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    provider = (CUDA, {"user_compute_stream": str(stream)}) if PROVIDER == CUDA else CPU
    model = build_model(json.loads(nodes), list(inputs), list(outputs)).SerializeToString()
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder) / "optimised.onnx"
        if optimise is not None:
            options.optimized_model_filepath = str(saved)
        session = onnxruntime.InferenceSession(model, options, providers=[provider], enable_fallback=False)
        if PROVIDER not in session.get_providers():
            raise OSError(f"{PROVIDER} is installed, but could not be started")
        return session, Counter(
            node.op_type for node in onnx.load(saved).graph.node
        ) if optimise is not None else Counter()


def _execute(nodes: str, inputs: Tensors, outputs: Tensors, optimise: bool | None) -> Counter[str]:
    # The optimiser needs shapes. A single node gets none, so that its kernel does the validation.
    ends = [
        tuple(
            (name, tensor.dtype, None if optimise is None else tensor.shape)
            for name, tensor in tensors.items()
        )
        for tensors in (inputs, outputs)
    ]
    try:
        session, counts = _session(nodes, ends[0], ends[1], next(iter(inputs.values())).stream, optimise)
        binding = session.io_binding()
        for bind, tensors in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
            for name, tensor in tensors.items():
                bind(name, tensor.device, 0, ELEMENT_TYPES[tensor.dtype], tensor.shape, tensor.address)
        session.run_with_iobinding(binding)
    except state.NotImplemented as error:
        raise NotImplementedError(str(error)) from None
    except REFUSALS as error:
        raise ValueError(str(error)) from None
    return counts


def _run_node(operator_id: str, inputs: Tensors, outputs: Tensors, attributes: dict[str, Any]) -> None:
    operands = {name: {"tensor": name} for name in inputs}
    node = {
        "op": operator_id,
        "attrs": attributes,
        "inputs": operands,
        "outputs": {name: name for name in outputs},
    }
    _execute(json.dumps([node]), inputs, outputs, None)


def _run_in_domain(operator_id: str, inputs: Tensors, outputs: Tensors, attributes: dict[str, Any]) -> None:
    """For --profile kernel. Without it, known-failures files have such a lack under `acceptance`."""
    try:
        _run_node(operator_id, inputs, outputs, attributes)
    except ValueError as error:
        if any(words in str(error) for words in LACKS):
            raise NotImplementedError(str(error)) from None
        raise


class _Programs:
    """The harness runs each program with optimisation off just before it does with it on."""

    def __init__(self) -> None:
        self._unoptimised: Counter[str] = Counter()

    def __call__(self, inputs: Tensors, outputs: Tensors, attributes: dict[str, Any]) -> str:
        counts = _execute(attributes["nodes"], inputs, outputs, bool(attributes["optimise"]))
        if not attributes["optimise"]:
            self._unoptimised = counts
        removed, added = (
            ", ".join(sorted(part)) for part in (self._unoptimised - counts, counts - self._unoptimised)
        )
        return f"{removed or 'nothing'} became {added}" if added else f"{removed} removed" if removed else ""


def load(is_bare_kernel: bool) -> Implementation:
    onnxruntime.set_default_logger_severity(4)
    kernels = {(k.domain, k.op_name) for k in state.get_all_opkernel_def() if k.provider == PROVIDER}
    operators = {
        op.id: Operator(
            functools.partial(_run_in_domain if is_bare_kernel else _run_node, op.id), features=FEATURES
        )
        for op in OPERATORS
        if op is find_by_id(op.id) and (op.domain, op.op_type) in kernels
    }
    version = f"onnxruntime {onnxruntime.__version__}, {PROVIDER}"
    return Implementation("cuda" if PROVIDER == CUDA else "cpu", operators, version, _Programs())
