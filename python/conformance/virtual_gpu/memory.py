"""One tensor's memory as the virtual GPU's and as the CPU's."""

from __future__ import annotations

import array
import ctypes
import enum
import functools
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from conformance.virtual_gpu import interpreter

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
Replay = ctypes.CFUNCTYPE(ctypes.c_int)


class Use(enum.IntFlag):
    """As ptx/cudart/pytorch.cpp has them."""

    READS = 1
    NEEDS_VALUES = 2
    WRITES = 4
    IS_INDEXED = 8


def _like(tensor: Any, address: int, device: Any) -> Any:
    storage = torch._C._construct_storage_from_data_pointer(
        address, device, tensor.untyped_storage().nbytes()
    )
    own = torch.empty(0, dtype=tensor.dtype, device=device)
    own.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
    if tensor.is_conj():
        torch._C._set_conj(own, True)
    if tensor.is_neg():
        torch._C._set_neg(own, True)
    return own


def on_the_host(tensor: Any) -> Any:
    """It does not keep the memory alive."""
    if tensor.numel() == 0:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=CPU)
    if (
        address := interpreter.library().conformance_ptx_on_the_host(tensor.untyped_storage().data_ptr())
    ) is None:
        raise interpreter.DeviceError("a CUDA tensor's memory has been freed, or is not the GPU's")
    return _like(tensor, address, CPU)


def adopted(tensor: Any) -> Any:
    """The same memory of the host's as a CUDA tensor, for as long as that has any view."""
    start = ctypes.c_void_p(tensor.data_ptr())
    interpreter.call("conformance_ptx_adopt", start, ctypes.c_size_t(tensor.nbytes))
    own = _like(tensor, tensor.data_ptr(), GPU)
    give_up = functools.partial(interpreter.library().conformance_ptx_adopt, start, ctypes.c_size_t(0))
    weakref.finalize(own.untyped_storage(), lambda _: give_up(), tensor)
    return own


def current_stream() -> ctypes.c_void_p:
    return ctypes.c_void_p(torch._C._cuda_getCurrentRawStream(0))


def note_work(what: bytes, operands: Sequence[tuple[Any, int]], replay: Any = None) -> None:
    """Tells the detectors of accesses on the current stream. `what` and `replay` must last."""
    words, count = array.array("q"), 0
    for tensor, use in operands:
        if tensor.numel():
            words.extend(
                (tensor.data_ptr(), use, tensor.element_size(), tensor.dim(), *tensor.shape, *tensor.stride())
            )
            count += 1
    place = ctypes.c_void_p(words.buffer_info()[0])
    interpreter.call("conformance_ptx_operate", current_stream(), what, place, count, replay)


def wait_for_stream() -> None:
    interpreter.call("cudaStreamSynchronize", current_stream())
