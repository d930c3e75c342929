"""The harness as a library. harness/library/ is the other side."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Collection
from typing import Any

import msgpack

from conformance.errors import CheckError
from conformance.programs import harness_module

# Takes a message and its size. Returns another, and sets that one's size.
Exchange = ctypes.CFUNCTYPE(
    ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.POINTER(ctypes.c_size_t)
)


@functools.cache
def harness() -> ctypes.CDLL:
    return ctypes.CDLL(str(harness_module()))


@functools.cache
def _entry() -> Any:
    return Exchange(("conformance_ask", harness()))


# A path or a kernel's message need not be UTF-8.
def packed(message: Any) -> bytes:
    return bytes(msgpack.packb(message, unicode_errors="surrogateescape"))


def unpacked(message: bytes) -> Any:
    return msgpack.unpackb(message, unicode_errors="surrogateescape")


def ask(what: str, **fields: Any) -> Any:
    request, size = packed({"ask": what, **fields}), ctypes.c_size_t()
    address = _entry()(request, len(request), size)
    answer = unpacked(ctypes.string_at(address, size.value))
    if "error" in answer:
        raise CheckError(answer["error"])
    return answer["value"]


def _kind_of(tensor: Any) -> dict[str, Any]:
    return {"dtype": str(tensor.dtype).removeprefix("torch."), "shape": list(tensor.shape)}


def question_about(op: str, tensors: dict[str, Any], attributes: dict[str, Any]) -> dict[str, Any]:
    """As the harness asks for the types and shapes of a call's outputs."""
    inputs = {name: _kind_of(own) for name, own in tensors.items()}
    return {"op": op, "attributes": attributes, "inputs": inputs}


def by_address(tensors: dict[str, Any], on_host: Collection[str] = ()) -> dict[str, Any]:
    """Describes dense tensors. Those `on_host` are to stay in host memory during the call."""
    return {
        name: _kind_of(tensor)
        | {"address": tensor.data_ptr(), "on_gpu": tensor.device.type == "cuda", "on_host": name in on_host}
        for name, tensor in tensors.items()
    }
