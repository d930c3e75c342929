"""A tensor in the harness's guarded memory, for any library that speaks DLPack."""

from __future__ import annotations

import ctypes
import importlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from conformance.worker import abi, streams

# DLPack's code and bits, by the name that PyTorch and NumPy give a type.
TYPES = {
    **{f"int{bits}": (0, bits) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits) for bits in (16, 32, 64)},
    "uint8": (1, 8),
    "bfloat16": (4, 16),
    "bool": (6, 8),
    "float8_e4m3fn": (10, 8),
    "float8_e5m2": (12, 8),
}
_NAMES = {form: name for name, form in TYPES.items()}
_libc = ctypes.CDLL(None)
_calloc = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)(("calloc", _libc))
_free = ctypes.cast(_libc.free, ctypes.c_void_p)
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The elements from the first to the last, gaps included."""
    if 0 in shape:
        return 0
    return 1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))


@dataclass(frozen=True)
class Tensor:
    """Its memory is valid only during the call."""

    address: int
    dtype: str
    shape: tuple[int, ...]
    device: str
    # The cudaStream_t that all work must go on; 0 on the CPU.
    stream: int = 0
    # In elements. Without the promise "strided", they are those of a dense row-major tensor.
    strides: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if not self.strides:
            object.__setattr__(self, "strides", dense_strides(self.shape))

    @classmethod
    def of(cls, tensor: abi.DLTensor, stream: int, device: str | None = None) -> Tensor:
        # Mapped host memory is handed over as the GPU's, which is how a kernel sees it.
        device = device or ("cpu" if tensor.device_type == abi.DL_CPU else "cuda")
        strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else ()
        dtype = _NAMES[tensor.code, tensor.bits]
        return cls(tensor.data or 0, dtype, tuple(tensor.shape[: tensor.ndim]), device, stream, strides)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (abi.DL_CPU if self.device == "cpu" else abi.DL_CUDA, 0)

    def __dlpack__(
        self,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("the harness's tensors are shared where they are, never copied")
        if self.device == "cuda":
            streams.lend_to(stream, self.stream)
        # Only the versioned form can say that a tensor is writable.
        return self.capsule(versioned=max_version is not None and max_version[0] >= 1)

    def capsule(self, versioned: bool = False, deleter: ctypes.c_void_p = _free) -> object:
        header = abi.DLManagedTensorVersioned if versioned else abi.DLManagedTensor
        rank = len(self.shape)
        # One block that C frees, since a consumer may keep it beyond the call.
        block = _calloc(1, ctypes.sizeof(header) + 16 * rank)
        extents = (ctypes.c_int64 * rank).from_address(block + ctypes.sizeof(header))
        strides = (ctypes.c_int64 * rank).from_address(block + ctypes.sizeof(header) + 8 * rank)
        extents[:] = list(self.shape)
        strides[:] = list(self.strides)
        managed = header.from_address(block)
        managed.deleter = deleter
        data = self.address if math.prod(self.shape) or self.device == "cpu" else None
        managed.tensor = abi.DLTensor(
            data, *self.__dlpack_device__(), rank, *TYPES[self.dtype], 1, extents, strides, 0
        )
        if versioned:
            managed.major = 1
        return new_capsule(block, b"dltensor_versioned" if versioned else b"dltensor", None)

    def __array__(self, dtype: object = None, copy: bool | None = None) -> Any:
        """Writable in every NumPy version, and in bfloat16 and float8 too if ml_dtypes is installed."""
        if self.device != "cpu":
            raise TypeError('NumPy needs DEVICE = "cpu"')
        numpy = importlib.import_module("numpy")
        is_foreign = self.dtype == "bfloat16" or self.dtype.startswith("float8")
        own = getattr(importlib.import_module("ml_dtypes"), self.dtype) if is_foreign else self.dtype
        size = TYPES[self.dtype][1] // 8
        memory = (ctypes.c_char * (span(self.shape, self.strides) * size)).from_address(self.address)
        strides = [stride * size for stride in self.strides] if memory else None
        return numpy.ndarray(self.shape, own, memory, strides=strides).astype(dtype or own, copy=bool(copy))


def to_torch(tensor: Any) -> Any:
    """Float8 goes as bytes, since PyTorch 2.8 does not know DLPack's codes for it."""
    torch = importlib.import_module("torch")
    if isinstance(tensor, torch.Tensor):
        return tensor
    if tensor.dtype.startswith("float8"):
        return torch.from_dlpack(replace(tensor, dtype="uint8")).view(getattr(torch, tensor.dtype))
    return torch.from_dlpack(tensor)


def plain_to_torch(tensor: Tensor) -> Any:
    """For a caller that orders the streams itself."""
    torch = importlib.import_module("torch")
    stand_in = replace(tensor, dtype="uint8") if tensor.dtype.startswith("float8") else tensor
    return torch.from_dlpack(stand_in.capsule()).view(getattr(torch, tensor.dtype))
