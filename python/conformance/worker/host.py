"""Presents a Python implementation to the harness as a plugin, and runs the harness's worker."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import os
import sys
import traceback
from pathlib import Path
from typing import Any, NoReturn

from conformance.errors import CheckError
from conformance.virtual_gpu import libraries
from conformance.worker import abi, streams
from conformance.worker.allocations import GuardedAllocations
from conformance.worker.implementation import (
    Function,
    Implementation,
    Operator,
    Tensors,
    UnusableError,
    load_file,
)
from conformance.worker.returned import Output, store_returned
from conformance.worker.sources import is_in
from conformance.worker.tensor import Tensor


def _describe(error: BaseException) -> str:
    """The traceback from the user's own code on."""
    frames = error.__traceback__
    while frames is not None and is_in(frames.tb_frame, ["conformance"]):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def _text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "(its text cannot be made)"


def _arguments(call: abi.Call, device: str) -> tuple[Tensors, Tensors, dict[str, Any]]:
    def tensors(kind: type[Tensor], items: Any) -> Tensors:
        # The virtual GPU's memory is the host's, and it has no stream of the harness's.
        place = None if call.stream else device
        return {item.name.decode(): kind.of(item.tensor, call.stream or 0, place) for item in items}

    attributes = {
        item.name.decode(): (item.integer, item.real, item.text.decode())[item.kind]
        for item in call.attributes[: call.attribute_count]
    }
    inputs = tensors(Tensor, call.inputs[: call.input_count])
    return inputs, tensors(Output, call.outputs[: call.output_count]), attributes


def _make_current(stream: int, scopes: contextlib.ExitStack) -> None:
    """Triton follows PyTorch's current stream."""
    if not stream:
        return
    if torch := sys.modules.get("torch"):
        scopes.enter_context(torch.cuda.stream(torch.cuda.ExternalStream(stream)))
    if cupy := sys.modules.get("cupy"):
        scopes.enter_context(cupy.cuda.ExternalStream(stream))


def _run(function: Function, call: abi.Call, device: str) -> tuple[int, str]:
    try:
        inputs, outputs, attributes = _arguments(call, device)
        if call.workspace_bytes:
            outputs["workspace"] = Tensor(
                call.workspace, "uint8", (call.workspace_bytes,), device, call.stream or 0
            )
        with contextlib.ExitStack() as scopes:
            if device == "cuda":
                _make_current(call.stream or 0, scopes)
                scopes.callback(streams.join_borrowers, call.stream or 0)
            note = function(inputs, outputs, attributes)
        return abi.OK, note if isinstance(note, str) else ""
    except BaseException as error:
        # The harness shows this only if the case fails.
        with contextlib.suppress(Exception):
            print(_describe(error), file=sys.stderr)
        refusals = {ValueError: abi.REJECTED, NotImplementedError: abi.UNSUPPORTED}
        status = next((status for kind, status in refusals.items() if isinstance(error, kind)), abi.ERROR)
        return status, f"{type(error).__name__}: {_text_of(error)}"


def _describe_operator(
    name: str, operator: Operator, order: list[str], own: GuardedAllocations
) -> abi.Operator:
    """`order` names its outputs."""
    sizing_errors: list[BaseException] = []

    def workspace_bytes(call: Any) -> int:
        sizing_errors.clear()
        try:
            size: Any = operator.workspace
            wanted = int(size(*_arguments(call.contents, own.device)) if callable(size) else size)
            return min(max(wanted, 0), 2**64 - 1)  # ctypes would keep only the lower bits.
        except BaseException as error:
            sizing_errors.append(error)
            return 0

    def function(inputs: Tensors, outputs: Tensors, attributes: dict[str, Any]) -> object:
        if sizing_errors:
            raise sizing_errors[0]
        given = dict(outputs)
        with own.during_call() if operator.guards_allocations else contextlib.nullcontext():
            returned = operator.run(inputs, outputs, attributes)
        store_returned(returned, given, order)
        return returned

    def run(call: Any) -> int:
        status, message = _run(function, call.contents, own.device)
        # The implementation may have closed them, and ctypes has no way to pass an exception on.
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        abi.write_text(message, call.contents.message, call.contents.message_capacity)
        return status

    return abi.Operator(
        ctypes.sizeof(abi.Operator),
        name.encode(),
        operator.dtypes,
        operator.alignment,
        operator.promises,
        abi.RunFunction(run),
        abi.WorkspaceFunction(workspace_bytes),
        operator.grade.encode() if operator.grade is not None else None,
        operator.features.encode(),
    )


def _describe_plugin(
    implementation: Implementation, outputs: dict[str, list[str]], harness: ctypes.CDLL, is_on_ptx: bool
) -> abi.Plugin:
    device = implementation.device
    own = GuardedAllocations(harness, device)
    # So that a spare worker is ready for its first call.
    if any(operator.guards_allocations for operator in implementation.operators.values()):
        own.warm_up()
    operators = [
        ctypes.pointer(_describe_operator(name, operator, outputs[name], own))
        for name, operator in implementation.operators.items()
    ]
    plugin = abi.Plugin(
        abi.VERSION, abi.TARGETS["cpu" if is_on_ptx else device], ctypes.sizeof(abi.Plugin), b"python"
    )
    plugin.operators = (ctypes.POINTER(abi.Operator) * len(operators))(*operators)
    plugin.operator_count = len(operators)
    plugin.version = implementation.version.encode()
    if implementation.programs is not None:
        plugin.programs = ctypes.pointer(
            _describe_operator("the program", Operator(implementation.programs), [], own)
        )
    return plugin


def _load(impl: str, operator_ids: list[str], is_bare_kernel: bool) -> Implementation:
    if impl != "onnxruntime":
        return load_file(Path(impl), operator_ids)
    from conformance.onnx import runtime

    return runtime.load(is_bare_kernel)


def main(module: str, arguments: list[str]) -> NoReturn:
    harness = ctypes.CDLL(module)
    is_on_ptx = ("--backend", "ptx") in itertools.pairwise(arguments)
    is_bare_kernel = ("--profile", "kernel") in itertools.pairwise(arguments)
    plugins = []

    def loader(impl: bytes, ids: bytes, message: int, capacity: int) -> int | None:
        name = os.fsdecode(impl)
        try:
            lines = [line.split("\t") for line in ids.decode().split("\n")[:-1]]
            outputs = {line[0]: line[1:] for line in lines}
            if is_on_ptx:
                libraries.activate_in_worker(Path(module))
            implementation = _load(name, list(outputs), is_bare_kernel)
            plugins.append(_describe_plugin(implementation, outputs, harness, is_on_ptx))
            abi.write_text(
                "".join(f"{op}\t{hint}\n" for op, hint in implementation.hints.items()), message, capacity
            )
            return ctypes.addressof(plugins[-1])
        except (UnusableError, CheckError) as error:
            abi.write_text(f"cannot load {name}: {error}", message, capacity)
        except BaseException as error:
            abi.write_text(
                f"cannot load {name} with {sys.executable}:\n{_describe(error)}", message, capacity
            )
        return None

    words = [os.fsencode(word) for word in ("conformance-run", *arguments)]
    code = harness.conformance_hosted_main(
        len(words), (ctypes.c_char_p * len(words))(*words), abi.Loader(loader)
    )
    # Libraries' exit handlers could touch memory that the harness has unmapped.
    ctypes.CDLL(None).fflush(None)
    os._exit(code)
