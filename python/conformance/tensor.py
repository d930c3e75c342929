"""A tensor in the harness's guarded memory, for any library that speaks DLPack."""

from __future__ import annotations

import ctypes
import importlib
import math
from dataclasses import dataclass
from typing import Any

from conformance import abi, streams

_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat"}
_CODES = {kind: code for code, kind in _KINDS.items()}
_libc = ctypes.CDLL(None)
_calloc = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)(("calloc", _libc))
_free = ctypes.cast(_libc.free, ctypes.c_void_p)
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


@dataclass(frozen=True)
class Tensor:
    """Dense and row-major. Its memory is valid only during the call."""

    address: int
    dtype: str
    shape: tuple[int, ...]
    device: str
    # The cudaStream_t that all work must go on; 0 on the CPU.
    stream: int = 0

    @staticmethod
    def of(tensor: abi.DLTensor, stream: int) -> Tensor:
        # Mapped host memory is handed over as the GPU's, which is how a kernel sees it.
        device = "cpu" if tensor.device_type == abi.DL_CPU else "cuda"
        return Tensor(
            tensor.data or 0,
            f"{_KINDS[tensor.code]}{tensor.bits}",
            tuple(tensor.shape[: tensor.ndim]),
            device,
            stream,
        )

    @property
    def _bits(self) -> int:
        return int(self.dtype.lstrip("bfloatuin"))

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
        versioned = max_version is not None and max_version[0] >= 1
        header = abi.DLManagedTensorVersioned if versioned else abi.DLManagedTensor
        rank = len(self.shape)
        # One block that C frees, since a consumer may keep it beyond the call.
        block = _calloc(1, ctypes.sizeof(header) + 16 * rank)
        extents = (ctypes.c_int64 * rank).from_address(block + ctypes.sizeof(header))
        strides = (ctypes.c_int64 * rank).from_address(block + ctypes.sizeof(header) + 8 * rank)
        extents[:] = list(self.shape)
        strides[:] = [math.prod(self.shape[axis + 1 :]) for axis in range(rank)]
        managed = header.from_address(block)
        managed.deleter = _free
        data = self.address if math.prod(self.shape) or self.device == "cpu" else None
        code = _CODES[self.dtype.rstrip("0123456789")]
        managed.tensor = abi.DLTensor(
            data, *self.__dlpack_device__(), rank, code, self._bits, 1, extents, strides, 0
        )
        if versioned:
            managed.major = 1
        return _new_capsule(block, b"dltensor_versioned" if versioned else b"dltensor", None)

    def __array__(self, dtype: object = None, copy: bool | None = None) -> Any:
        """Writable in every NumPy version, and in bfloat16 too if ml_dtypes is installed."""
        if self.device != "cpu":
            raise TypeError('NumPy needs DEVICE = "cpu"')
        numpy = importlib.import_module("numpy")
        own = importlib.import_module("ml_dtypes").bfloat16 if self.dtype == "bfloat16" else self.dtype
        memory = (ctypes.c_char * (math.prod(self.shape) * self._bits // 8)).from_address(self.address)
        return numpy.ndarray(self.shape, own, memory).astype(dtype or own, copy=bool(copy))
