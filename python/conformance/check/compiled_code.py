"""Recognises kernels that are not Python: those of Triton, of extensions and of other CUDA libraries."""

from __future__ import annotations

import ctypes
import functools
import gc
import mmap
import re
import sys
from types import BuiltinFunctionType, ModuleType
from typing import Any

import torch

from conformance.cuda_kernel import CudaKernel
from conformance.worker.sources import is_library

_OTHER_KERNELS = re.compile(
    r"(cupy|numba\.cuda|tilelang|cuda\.core)\..*(Kernel|RawModule|Function|Dispatcher)"
)


def is_triton_kernel(item: Any) -> bool:
    return type(item).__name__.endswith("JITFunction") and type(item).__module__.startswith("triton.")


def extension_file(module: Any) -> str:
    file = getattr(module, "__dict__", {}).get("__file__") or ""
    return file if isinstance(module, ModuleType) and file.endswith(".so") else ""


@functools.lru_cache(maxsize=256)
def extension_with(function: BuiltinFunctionType) -> ModuleType | None:
    """pybind11's functions do not point to their module, and it need not be in sys.modules."""
    if function.__self__ is None or isinstance(function.__self__, ModuleType):
        return function.__self__ if extension_file(function.__self__) else None
    if is_library(function.__module__):
        return None
    named = sys.modules.get(function.__module__)
    if getattr(named, function.__name__, None) is function and extension_file(named):
        return named
    for holder in gc.get_referrers(function):
        if isinstance(holder, dict) and holder.get(function.__name__) is function:
            for module in gc.get_referrers(holder):
                if type(module) is ModuleType and extension_file(module):
                    return module
    return None


@functools.cache
def _holds_cuda_kernels(file: str) -> bool:
    try:
        with open(file, "rb") as stream, mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ) as contents:
            # The section by which nvcc registers kernels. The sections' names are near the end.
            return contents.rfind(b".nvFatBinSegment\0") >= 0
    except OSError:
        return False  # One of the system's, which was loaded by its bare name.


def _has_cuda_implementation(name: str) -> bool:
    line = re.search(r"^CUDA: registered at (\S+):", torch._C._dispatch_dump(name), re.MULTILINE)
    # With a GPU, one that is written in Python may do its work with PyTorch alone.
    return bool(line and (line[1].endswith((".cu", ".cpp", ".cc", ".cxx")) or not torch.cuda.is_available()))


def cuda_code_in(item: Any) -> str:
    """What to call it, if it is or holds CUDA code that is not PyTorch's own."""
    if isinstance(item, BuiltinFunctionType):
        item = extension_with(item)
    if isinstance(item, torch._ops.OpOverload):
        is_own = item.namespace not in ("aten", "prims", "quantized") and _has_cuda_implementation(
            item.name()
        )
        return f"torch.ops.{item}" if is_own else ""
    if isinstance(item, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        item = next((own for own in (item._objects or {}).values() if isinstance(own, ctypes.CDLL)), None)
    if isinstance(item, ctypes.CDLL):
        return item._name if item._name and _holds_cuda_kernels(item._name) else ""
    if file := extension_file(item):
        return file if not is_library(item.__name__) and _holds_cuda_kernels(file) else ""
    if isinstance(item, CudaKernel):
        return f"the CUDA kernel {item.name}"
    kind = f"{type(item).__module__}.{type(item).__name__}"
    return f"a {kind}" if _OTHER_KERNELS.fullmatch(kind) else ""
