"""The PTX interpreter as a library. ptx/cudart/pytorch.cpp is the other side."""

from __future__ import annotations

import atexit
import ctypes
import functools
import os
import sys
from pathlib import Path
from types import FrameType
from typing import NoReturn

from conformance.worker.sources import is_users

# As device/interpreted/library.hpp has them.
ARCHITECTURES, ARCHITECTURE_VARIABLE = ("sm_80", "sm_86", "sm_89", "sm_90"), "CONFORMANCE_ARCH"
_LIBRARY = "libconformance-ptx.so"
_is_users = functools.cache(is_users)


class DeviceError(RuntimeError):
    """The interpreter's, which is never a wrapper's refusal."""


def is_emulated() -> bool:
    """Whether this process runs under conformance-emulate, and tells that what it finds."""
    return "CONFORMANCE_EMULATE_LOG" in os.environ


def _locate(text: int, room: int) -> None:
    frame: FrameType | None = sys._getframe()
    while frame is not None and not _is_users(frame.f_code.co_filename):
        frame = frame.f_back
    place = "a library at an unknown line"
    if frame is not None:
        place = f"{frame.f_code.co_name} at {os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
    encoded = os.fsencode(place)[1 - room :] + b"\0"
    ctypes.memmove(text, encoded, len(encoded))


_LOCATOR = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)(_locate)


@functools.cache
def library() -> ctypes.CDLL:
    """It has been preloaded, or else `take_over` has loaded it."""
    own = ctypes.CDLL(_LIBRARY)
    own.conformance_ptx_failure.restype = own.cudaGetErrorString.restype = ctypes.c_char_p
    own.conformance_ptx_on_the_host.restype = own.conformance_ptx_unwritten.restype = ctypes.c_void_p
    own.conformance_ptx_tensor_bytes.restype = ctypes.POINTER(ctypes.c_uint64)
    own.conformance_ptx_on_the_host.argtypes = [ctypes.c_void_p]
    own.conformance_ptx_serve_python(is_emulated(), _LOCATOR)
    atexit.register(own.conformance_ptx_serve_python, is_emulated(), None)
    return own


def is_loaded() -> bool:
    """Whether this process's GPU is the virtual one."""
    return library.cache_info().currsize > 0


def take_over(folder: Path) -> None:
    """For the rest of this process, in the place of whatever CUDA it has loaded or will load."""
    for name in ("libcuda.so.1", "libcudart.so.12", "libcudart.so.13"):
        ctypes.CDLL(str(folder / name), ctypes.RTLD_GLOBAL)
    library().conformance_ptx_take_over()


def call(name: str, *arguments: object) -> None:
    if status := getattr(library(), name)(*arguments):
        # The error is told here, and is not to fail the next launch.
        library().cudaGetLastError()
        raise DeviceError(os.fsdecode(_cause_of(status)))


def _cause_of(status: int) -> bytes:
    is_sticky = library().cudaPeekAtLastError() != 0
    return bytes(library().conformance_ptx_failure() if is_sticky else library().cudaGetErrorString(status))


def lack(what: str) -> NoReturn:
    """What then runs is never taken for a pass."""
    call("conformance_ptx_lack", what.encode())
    raise DeviceError(what)


def architecture() -> int:
    """Such as 90. It stays the same once it has been asked for."""
    major, minor = 75, 76
    return 10 * attribute(major) + attribute(minor)


def target_for(number: int) -> str:
    """As nvcc writes it. Only 90a has wgmma."""
    return "90a" if number >= 90 else str(number)


def attribute(number: int) -> int:
    """By its cudaDeviceAttr."""
    value = ctypes.c_int()
    call("cudaDeviceGetAttribute", ctypes.byref(value), number, 0)
    return value.value
