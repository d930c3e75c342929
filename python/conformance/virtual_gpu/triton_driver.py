"""Makes Triton launch on the PTX interpreter, with tensors that are the host's."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import math
import os
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# The last before Hopper, for which Triton emits instructions that the interpreter lacks.
ARCHITECTURE = 80
MOST_SHARED_BYTES = 163 << 10
MULTIPROCESSORS = 4

# Of a huge tensor's elements. And the blocks beyond their share, for a grid that takes its tiles in groups.
_MOST_FOR_A_BLOCK, _MORE_BLOCKS = 1 << 20, 64
_MOST_BLOCKS_ACROSS = 65535
BEYOND_THE_GRID = "its grid would be beyond CUDA's limits"
_MOST_DYNAMIC_SHARED = 8  # A cudaFuncAttribute.
_FLOATS = {"fp16": "<e", "fp32": "<f", "f32": "<f", "fp64": "<d"}
_INLINE_ASSEMBLY = re.compile(rb"// begin inline asm.*?// end inline asm", re.DOTALL)
_LOCATION = re.compile(rb"^[ \t]*\.loc\b.*$", re.MULTILINE)


class DeviceError(RuntimeError):
    """The interpreter's, which is never a wrapper's refusal."""


class _Dim3(ctypes.Structure):
    _fields_ = [(axis, ctypes.c_uint) for axis in "xyz"]


def _with_true_lines(ptx: bytes) -> bytes:
    """Triton 3.9 takes each line of the assembly that it inlines for a further line of the source."""
    return _INLINE_ASSEMBLY.sub(lambda block: _LOCATION.sub(b"", block[0]), ptx)


class Interpreter:
    def __init__(self, library: Path) -> None:
        self._library = ctypes.CDLL(str(library))
        self._library.conformance_ptx_failure.restype = ctypes.c_char_p
        self._library.cudaGetErrorString.restype = ctypes.c_char_p

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, name)(*arguments):
            cause = self._library.conformance_ptx_failure() or self._library.cudaGetErrorString(status)
            raise DeviceError(os.fsdecode(cause))

    def load_binary(self, name: str, ptx: bytes, shared_bytes: int, device: int) -> tuple[object, ...]:
        module, kernel = ctypes.c_void_p(), ctypes.c_void_p()
        self.call("cudaLibraryLoadData", ctypes.byref(module), _with_true_lines(ptx))
        self.call("cudaLibraryGetKernel", ctypes.byref(kernel), module, name.encode())
        self.call("cudaFuncSetAttribute", kernel, _MOST_DYNAMIC_SHARED, shared_bytes)
        registers, spills, most_threads = 32, 0, 1024
        return module.value, kernel.value, registers, spills, most_threads

    def get_device_properties(self, device: int) -> dict[str, int]:
        return {
            "max_shared_mem": MOST_SHARED_BYTES,
            "max_num_regs": 65536,
            "multiprocessor_count": MULTIPROCESSORS,
            "warpSize": 32,
            "sm_clock_rate": 1_000_000,
            "mem_clock_rate": 1_000_000,
            "mem_bus_width": 256,
        }


def _parameters(name: str, kind: Any, value: Any) -> Iterator[tuple[str, str, Any]]:
    if isinstance(kind, tuple):
        for own_kind, own_value in zip(kind, value, strict=True):
            yield from _parameters(name, own_kind, own_value)
    elif kind.startswith("tensordesc"):
        # Before Hopper, a descriptor is its parts, and then its shape and strides once more.
        yield name, "*", value.base
        yield from ((name, "i64", number) for number in (*value.shape, *value.strides))
        yield name, "i1", value.padding == "nan"
        yield from ((name, "i64", number) for number in (*value.shape, *value.strides))
    elif kind != "constexpr":
        yield name, kind, value


def _bytes_of(kind: str, value: Any) -> bytes:
    if kind in _FLOATS:
        return struct.pack(_FLOATS[kind], value if kind == "fp64" else ctypes.c_float(value).value)
    if kind == "bf16":
        return struct.pack("<f", ctypes.c_float(value).value)[2:]
    number = value.data_ptr() if hasattr(value, "data_ptr") else int(value or 0)
    return struct.pack("<Q", number % 2**64)


@dataclass
class Sampling:
    """For a call on huge tensors: which blocks of its launches run."""

    # Of each long axis of a grid, at either end. 0 runs all, and None runs none and only notes the grids.
    share: float | None
    # Those of the same call on tensors of half the size.
    grids: list[tuple[int, ...]] = field(default_factory=list)

    @contextlib.contextmanager
    def in_force(self) -> Iterator[None]:
        _Launcher.sampling = self
        try:
            yield
        finally:
            _Launcher.sampling = None

    def blocks_at_each_end(self, grid: tuple[int, ...], values: list[Any]) -> list[int] | None:
        """None if the launch is left out."""
        if max(grid[1:]) > _MOST_BLOCKS_ACROSS or grid[0] >= 2**31:
            raise NotImplementedError(BEYOND_THE_GRID)
        if self.share is None:
            self.grids.append(grid)
            return None
        has_grown = not self.grids or self.grids.pop(0) != grid
        largest = max((own.numel() for own in values if hasattr(own, "numel")), default=0)
        if self.share and largest > _MOST_FOR_A_BLOCK * (math.prod(grid) if has_grown else 1):
            raise NotImplementedError("blocks that loop over a huge tensor need a GPU")
        return [math.ceil(size * self.share) + _MORE_BLOCKS if self.share else 0 for size in grid]


class _Launcher:
    sampling: Sampling | None = None

    def __init__(self, interpreter: Interpreter, source: Any, metadata: Any) -> None:
        self._interpreter, self._signature, self._metadata = interpreter, source.signature, metadata

    def _lend(self, name: str, value: Any) -> None:
        tensor = getattr(value, "base", value)  # Of triton.reinterpret.
        if hasattr(tensor, "untyped_storage"):
            storage = tensor.untyped_storage()
            start, size = ctypes.c_void_p(storage.data_ptr()), ctypes.c_size_t(storage.nbytes())
            self._interpreter.call("conformance_ptx_lend", start, size, f"the argument {name}".encode())

    def __call__(self, x: int, y: int, z: int, stream: int, kernel: int, *rest: Any) -> None:
        # The mode that stands in for a GPU would make each look at a tensor slow.
        with importlib.import_module("torch")._C.DisableTorchFunction():
            self._launch(x, y, z, kernel, rest)

    def _launch(self, x: int, y: int, z: int, kernel: int, rest: tuple[Any, ...]) -> None:
        _, launch_metadata, on_enter, on_exit, *arguments = rest
        if x * y * z == 0:
            return
        metadata = self._metadata
        parameters = [
            parameter
            for (name, kind), value in zip(self._signature.items(), arguments, strict=True)
            for parameter in _parameters(name, kind, value)
        ]
        scratch_bytes = x * y * z * metadata.global_scratch_size
        torch = importlib.import_module("torch")
        parameters.append(("global_scratch", "*", torch.empty(scratch_bytes, dtype=torch.uint8)))
        parameters.append(("profile_scratch", "*", None))
        values = (ctypes.c_char_p * len(parameters))(
            *(_bytes_of(kind, value) for _, kind, value in parameters)
        )
        launch = "cudaLaunchCooperativeKernel" if metadata.launch_cooperative_grid else "cudaLaunchKernel"
        shape = _Dim3(x, y, z), _Dim3(32 * metadata.num_warps, 1, 1)
        ends = self.sampling.blocks_at_each_end((x, y, z), arguments) if self.sampling else [0, 0, 0]
        if ends is None:
            return
        if on_enter is not None:
            on_enter(launch_metadata)
        try:
            self._interpreter.call("conformance_ptx_run_ends", *ends)
            for name, _, value in parameters:
                self._lend(name, value)
            self._interpreter.call(
                launch, ctypes.c_void_p(kernel), *shape, values, ctypes.c_size_t(metadata.shared), None
            )
        except BaseException:
            # After a fault this fails too, and would tell the same cause twice.
            with contextlib.suppress(RuntimeError):
                self._interpreter.call("conformance_ptx_take_back")
            raise
        self._interpreter.call("conformance_ptx_take_back")
        if on_exit is not None:
            on_exit(launch_metadata)


def _untimed(launch: Any, quantiles: Any = None, **options: Any) -> Any:
    """Every configuration is as fast as any other, so the autotuner takes its first."""
    return [1.0] * len(quantiles) if quantiles else 1.0


class _Driver:
    is_used = False

    def __init__(self, interpreter: Interpreter) -> None:
        self.utils = interpreter

    def launcher_cls(self, source: Any, metadata: Any) -> _Launcher:
        return _Launcher(self.utils, source, metadata)

    def get_current_target(self) -> Any:
        return importlib.import_module("triton.backends.compiler").GPUTarget("cuda", ARCHITECTURE, 32)

    def get_active_torch_device(self) -> Any:
        return importlib.import_module("torch").device("cpu")

    def get_device_interface(self) -> Any:
        return importlib.import_module("torch").cuda

    def get_benchmarker(self) -> Any:
        return _untimed

    def get_current_device(self) -> int:
        _Driver.is_used = True
        return 0

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_device_capability(self, device: object = None) -> tuple[int, int]:
        return divmod(ARCHITECTURE, 10)


def is_in_use() -> bool:
    """Whether a Triton kernel has been called in this process, even if it did not get as far as a launch."""
    return _Driver.is_used


def activate(library: Path) -> None:
    triton = importlib.import_module("triton")
    # The PTX stands in for machine code, and the autotuner's choices mean nothing: a GPU must find neither.
    triton.knobs.cache.dir = str(Path(triton.knobs.cache.dir) / "conformance-ptx")
    compiler = importlib.import_module("triton.backends.nvidia.compiler")
    compiler.CUDABackend.make_cubin = lambda self, ptx, *rest: ptx.encode()
    # The PTX names its source file, and Triton's key does not, so a kernel's copy would get the wrong one.
    source, usual = triton.compiler.ASTSource, triton.compiler.ASTSource.hash
    source.hash = lambda self: usual(self) + self.fn.fn.__code__.co_filename.encode(errors="replace").hex()
    triton.runtime.driver.set_active(_Driver(Interpreter(library)))
