"""Gives guarded memory to the tensors that an implementation makes with PyTorch, CuPy or NumPy."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import math
import os
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from conformance.worker.sources import is_in
from conformance.worker.tensor import Tensor, new_capsule, span

# The PyTorch operators whose results are handed to kernels. Those of any other are PyTorch's own business.
_UNWRITTEN = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_WRITTEN = {
    "clone",
    "_to_copy",
    *(form.format(fill) for fill in ("zeros", "ones", "full") for form in ("{}", "{}_like", "new_{}")),
}
# Those that bring a truth value or a number to Python.
_READS = {"_local_scalar_dense", "item", "is_nonzero", "equal", "allclose"}
_SET_HANDLER = 304  # The place of PyDataMem_SetHandler in NumPy's table of C functions.
_HANDLER_NAME = b"mem_handler"
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _origin() -> str:
    """Names a tensor by the nearest line that is no part of these libraries."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and is_in(frame, ["conformance", "torch", "cupy"]):
        frame = frame.f_back
    if frame is None:
        return "a tensor of its own"
    return f"the tensor made at {os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"


class _Owner:
    """Gives a block back once CuPy has dropped it."""

    def __init__(self, delete: Any, managed: int) -> None:
        self.delete, self.managed = delete, managed

    def __del__(self) -> None:
        self.delete(ctypes.c_void_p(self.managed))


class GuardedAllocations:
    def __init__(self, harness: ctypes.CDLL, device: str) -> None:
        self.harness, self.device = harness, device
        # Whether the last that a call had PyTorch do was to read a float or a truth value.
        self.has_just_read_values = False
        harness.conformance_hosted_allocate.restype = ctypes.c_void_p
        harness.conformance_hosted_numpy_handler.restype = ctypes.c_void_p

    @contextlib.contextmanager
    def during_call(self) -> Iterator[None]:
        self.has_just_read_values = False
        with contextlib.ExitStack() as scopes:
            if "torch" in sys.modules:
                scopes.enter_context(self._torch_mode())
            if "cupy" in sys.modules and self.device == "cuda":
                cupy = sys.modules["cupy"]
                allocator = functools.partial(self._allocate_for_cupy, cupy.cuda.get_allocator())
                scopes.enter_context(cupy.cuda.using_allocator(allocator))
            if "numpy" in sys.modules and self.device == "cpu":
                set_handler, handler = self._numpy_handler
                scopes.callback(set_handler, set_handler(handler))
            yield

    def warm_up(self) -> None:
        """PyTorch loads for seconds at its first call under a mode, and at its first use of a GPU."""
        if torch := sys.modules.get("torch"):
            x = torch.ones(1, device=self.device if torch.cuda.is_available() else "cpu")
            with self._torch_mode():
                x.neg()

    def _allocate(self, size: int) -> Any:
        """A DLPack capsule of so many bytes and their address, or None if the library must allocate them."""
        address = self.harness.conformance_hosted_allocate(ctypes.c_size_t(size), os.fsencode(_origin()))
        deleter = ctypes.cast(self.harness.conformance_hosted_delete, ctypes.c_void_p)
        return address and (Tensor(address, "uint8", (size,), self.device).capsule(deleter=deleter), address)

    def _allocate_for_cupy(self, usual: Any, size: int) -> Any:
        cuda = sys.modules["cupy"].cuda
        block = None if cuda.get_current_stream().is_capturing() else self._allocate(size)
        if block is None:
            return usual(size)
        owner = _Owner(self.harness.conformance_hosted_delete, _pointer_in(block[0], b"dltensor"))
        return cuda.MemoryPointer(cuda.UnownedMemory(block[1], size, owner, 0), 0)

    @functools.cached_property
    def _numpy_handler(self) -> tuple[Any, object]:
        core = sys.modules.get("numpy._core._multiarray_umath") or sys.modules["numpy.core._multiarray_umath"]
        table = ctypes.cast(_pointer_in(core._ARRAY_API, None), ctypes.POINTER(ctypes.c_void_p))
        set_handler = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(table[_SET_HANDLER])
        return set_handler, new_capsule(self.harness.conformance_hosted_numpy_handler(), _HANDLER_NAME, None)

    def _guarded(self, tensor: Any, is_written: bool) -> Any:
        torch = sys.modules["torch"]
        is_plain = (
            type(tensor) is torch.Tensor
            and tensor.layout == torch.strided
            and not (tensor.is_quantized or tensor.is_nested)
        )
        if not is_plain or tensor.device.type != self.device or tensor.numel() == 0:
            return tensor
        if (
            torch.cuda.is_current_stream_capturing()
            if tensor.is_cuda
            else (torch.cuda.is_initialized() and tensor.is_pinned())
        ):
            return tensor
        block = self._allocate(span(tensor.shape, tensor.stride()) * tensor.element_size())
        if block is None:
            return tensor
        moved = torch.from_dlpack(block[0]).view(tensor.dtype).as_strided(tensor.shape, tensor.stride())
        return moved.copy_(tensor) if is_written else moved

    @functools.cached_property
    def _torch_mode(self) -> Any:
        base: Any = importlib.import_module("torch.utils._python_dispatch").TorchDispatchMode
        # Under a mode, these versions would run compiled code eagerly, and so test something else.
        if hasattr(sys.modules["torch"], "compile") and not hasattr(base, "ignore_compile_internals"):
            return contextlib.nullcontext
        allocations = self

        class Mode(base):  # type: ignore[misc]
            supports_higher_order_operators = True

            @classmethod
            def ignore_compile_internals(cls) -> bool:
                return True

            def __torch_dispatch__(
                self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
            ) -> Any:
                name = operator.__name__.split(".")[0]
                if name == "resize_" and math.prod(args[1]) > args[0].numel():
                    args[0].set_(args[0].clone())  # Guarded memory cannot grow.
                allocations.has_just_read_values = name in _READS and (
                    name in ("equal", "allclose")
                    or args[0].is_floating_point()
                    or args[0].dtype.itemsize == 1
                )
                result = operator(*args, **(kwargs or {}))
                is_fresh = (name in _UNWRITTEN or name in _WRITTEN) and "out" not in (kwargs or {})
                return allocations._guarded(result, name in _WRITTEN) if is_fresh else result

        return Mode
