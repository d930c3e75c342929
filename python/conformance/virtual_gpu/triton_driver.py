"""Makes Triton launch on the PTX interpreter."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import math
import re
import struct
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from conformance.errors import CheckError
from conformance.virtual_gpu import emulation_log, interpreter
from conformance.virtual_gpu.interpreter import ARCHITECTURE

# Of a huge tensor's elements. And the blocks beyond their share, for a grid that takes its tiles in groups.
_MOST_FOR_A_BLOCK, _MORE_BLOCKS = 1 << 20, 64
_MOST_BLOCKS_ACROSS = 65535
BEYOND_THE_GRID = "its grid would be beyond CUDA's limits"
_MOST_DYNAMIC_SHARED = 8  # A cudaFuncAttribute.
# By their cudaDeviceAttr.
_PROPERTIES = {"max_shared_mem": 97, "max_num_regs": 12, "multiprocessor_count": 16, "warpSize": 10}
_PROPERTIES |= {"sm_clock_rate": 13, "mem_clock_rate": 36, "mem_bus_width": 37}
_FLOATS = {"fp16": "<e", "fp32": "<f", "f32": "<f", "fp64": "<d"}
_INLINE_ASSEMBLY = re.compile(rb"// begin inline asm.*?// end inline asm", re.DOTALL)
_LOCATION = re.compile(rb"^[ \t]*\.loc\b.*$", re.MULTILINE)


class _Dim3(ctypes.Structure):
    _fields_ = [(axis, ctypes.c_uint) for axis in "xyz"]


def _with_true_lines(ptx: bytes) -> bytes:
    """Triton 3.9 takes each line of the assembly that it inlines for a further line of the source."""
    return _INLINE_ASSEMBLY.sub(lambda block: _LOCATION.sub(b"", block[0]), ptx)


class _Utilities:
    def load_binary(self, name: str, ptx: bytes, shared_bytes: int, device: int) -> tuple[object, ...]:
        module, kernel = ctypes.c_void_p(), ctypes.c_void_p()
        interpreter.call("cudaLibraryLoadData", ctypes.byref(module), _with_true_lines(ptx))
        interpreter.call("cudaLibraryGetKernel", ctypes.byref(kernel), module, name.encode())
        interpreter.call("cudaFuncSetAttribute", kernel, _MOST_DYNAMIC_SHARED, shared_bytes)
        registers, spills, most_threads = 32, 0, 1024
        return module.value, kernel.value, registers, spills, most_threads

    def get_device_properties(self, device: int) -> dict[str, int]:
        return {name: interpreter.attribute(number) for name, number in _PROPERTIES.items()}

    def unload_module(self, module: int) -> None:
        """Its lines are still wanted for the report."""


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


def _bytes_of(name: str, kind: str, value: Any) -> bytes:
    if kind in _FLOATS:
        return struct.pack(_FLOATS[kind], value if kind == "fp64" else ctypes.c_float(value).value)
    if kind == "bf16":
        return struct.pack("<f", ctypes.c_float(value).value)[2:]
    number = value.data_ptr() if hasattr(value, "data_ptr") else int(value or 0)
    is_on_cpu = getattr(getattr(value, "device", None), "type", "") == "cpu"
    if is_on_cpu and number and not interpreter.library().conformance_ptx_on_the_host(number):
        raise ValueError(f"Pointer argument ({name}) cannot be accessed from Triton (cpu tensor?)")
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

    def __init__(self, source: Any, metadata: Any) -> None:
        self._signature, self._metadata = source.signature, metadata

    def __call__(self, x: int, y: int, z: int, stream: int, kernel: int, *rest: Any) -> None:
        _, launch_metadata, on_enter, on_exit, *arguments = rest
        if x * y * z == 0:
            return
        metadata = self._metadata
        parameters = [
            parameter
            for (name, kind), value in zip(self._signature.items(), arguments, strict=True)
            for parameter in _parameters(name, kind, value)
        ]
        scratch = None
        if scratch_bytes := x * y * z * metadata.global_scratch_size:
            allocate = importlib.import_module("triton.runtime._allocation")._allocator
            # It is a context variable from Triton 3.5 on.
            allocate = allocate if callable(allocate) else allocate.get()
            scratch = allocate(scratch_bytes, metadata.global_scratch_align, stream)
        parameters += [("global_scratch", "*", scratch), ("profile_scratch", "*", None)]
        values = (ctypes.c_char_p * len(parameters))(*(_bytes_of(*own) for own in parameters))
        launch = "cudaLaunchCooperativeKernel" if metadata.launch_cooperative_grid else "cudaLaunchKernel"
        shape = _Dim3(x, y, z), _Dim3(32 * metadata.num_warps, 1, 1)
        ends = self.sampling.blocks_at_each_end((x, y, z), arguments) if self.sampling else [0, 0, 0]
        if ends is None:
            return
        if on_enter is not None:
            on_enter(launch_metadata)
        interpreter.call("conformance_ptx_run_ends", *ends)
        shared = ctypes.c_size_t(metadata.shared)
        interpreter.call(launch, ctypes.c_void_p(kernel), *shape, values, shared, ctypes.c_void_p(stream))
        if on_exit is not None:
            on_exit(launch_metadata)


def _untimed(launch: Any, quantiles: Any = None, **options: Any) -> Any:
    """Every configuration is as fast as any other, so the autotuner takes its first."""
    if interpreter.is_emulated() and not emulation_log.IS_FAST:
        launch()
    return [1.0] * len(quantiles) if quantiles else 1.0


def _after_all_streams(function: Any) -> Any:
    """For one of Triton's that takes a stream of its own, and does not wait for the caller's."""

    def waiting(*arguments: Any, **options: Any) -> Any:
        interpreter.call("cudaDeviceSynchronize")
        return function(*arguments, **options)

    return waiting


class _Driver:
    """What differs from Triton's own, which would compile C for each kernel's launch."""

    is_used = False
    utils = _Utilities()
    launcher_cls = _Launcher

    def __init__(self) -> None:
        """Triton's own imports PyTorch, which may be what is importing Triton."""

    def get_current_target(self) -> Any:
        return importlib.import_module("triton.backends.compiler").GPUTarget("cuda", ARCHITECTURE, 32)

    def get_benchmarker(self) -> Any:
        return _untimed

    def get_current_device(self) -> int:
        _Driver.is_used = True
        return 0

    def set_current_device(self, device: int) -> None:
        importlib.import_module("torch").cuda.set_device(device)

    def get_current_stream(self, device: object = None) -> int:
        return int(importlib.import_module("torch").cuda.current_stream().cuda_stream)

    def get_device_capability(self, device: object = None) -> tuple[int, int]:
        return divmod(ARCHITECTURE, 10)


def is_in_use() -> bool:
    """Whether a Triton kernel has been called in this process, even if it did not get as far as a launch."""
    return _Driver.is_used


@functools.cache
def activate() -> None:
    triton = importlib.import_module("triton")
    if not hasattr(triton, "knobs"):
        raise CheckError(
            f"the PTX interpreter needs Triton 3.4 or later, which comes with PyTorch 2.8, "
            f"and {sys.executable} has {triton.__version__}"
        )
    # The PTX stands in for machine code, so the keys of all caches differ from a GPU's.
    compiler = importlib.import_module("triton.backends.nvidia.compiler")
    compiler.CUDABackend.make_cubin = lambda self, ptx, *rest: ptx.encode()
    hash_of_backend = compiler.CUDABackend.hash
    compiler.CUDABackend.hash = lambda self: f"{hash_of_backend(self)}-interpreted"
    # The PTX names its source file, and Triton's key does not, so a kernel's copy would get the wrong one.
    source, usual = triton.compiler.ASTSource, triton.compiler.ASTSource.hash
    source.hash = lambda self: usual(self) + self.fn.fn.__code__.co_filename.encode(errors="replace").hex()
    # What an earlier process has tuned is to be watched again.
    triton.runtime.Autotuner.check_disk_cache = lambda self, key, configs, tune: tune()
    triton.testing.do_bench_cudagraph = _after_all_streams(triton.testing.do_bench_cudagraph)
    usual_driver = importlib.import_module("triton.backends.nvidia.driver").CudaDriver
    triton.runtime.driver.set_active(type("CudaDriver", (_Driver, usual_driver), {})())
