"""Makes Triton launch on the PTX interpreter."""

from __future__ import annotations

import ctypes
import functools
import importlib
import re
import sys
from typing import Any

from conformance.errors import CheckError
from conformance.virtual_gpu import emulation_log, interpreter
from conformance.virtual_gpu.triton_launcher import Launcher
from conformance.worker.autotuning import Tuning

# Of cudaFuncAttribute.
_MOST_DYNAMIC_SHARED, _ALLOWS_LARGE_CLUSTERS = 8, 14
# By their cudaDeviceAttr.
_PROPERTIES = {"max_shared_mem": 97, "max_num_regs": 12, "multiprocessor_count": 16, "warpSize": 10}
_PROPERTIES |= {"sm_clock_rate": 13, "mem_clock_rate": 36, "mem_bus_width": 37}
_INLINE_ASSEMBLY = re.compile(rb"// begin inline asm.*?// end inline asm", re.DOTALL)
_LOCATION = re.compile(rb"^[ \t]*\.loc\b.*$", re.MULTILINE)


def _with_true_lines(ptx: bytes) -> bytes:
    """Triton 3.9 takes each line of the assembly that it inlines for a further line of the source."""
    return _INLINE_ASSEMBLY.sub(lambda block: _LOCATION.sub(b"", block[0]), ptx)


class _Utilities:
    def load_binary(self, name: str, ptx: bytes, shared_bytes: int, device: int) -> tuple[object, ...]:
        module, kernel = ctypes.c_void_p(), ctypes.c_void_p()
        interpreter.call("cudaLibraryLoadData", ctypes.byref(module), _with_true_lines(ptx))
        interpreter.call("cudaLibraryGetKernel", ctypes.byref(kernel), module, name.encode())
        interpreter.call("cudaFuncSetAttribute", kernel, _MOST_DYNAMIC_SHARED, shared_bytes)
        interpreter.call("cudaFuncSetAttribute", kernel, _ALLOWS_LARGE_CLUSTERS, 1)
        registers, spills, most_threads = 32, 0, 1024
        return module.value, kernel.value, registers, spills, most_threads

    def get_device_properties(self, device: int) -> dict[str, int]:
        return {name: interpreter.attribute(number) for name, number in _PROPERTIES.items()}

    def unload_module(self, module: int) -> None:
        """Its lines are still wanted for the report."""


def _untimed(launch: Any, quantiles: Any = None, **options: Any) -> Any:
    """Every configuration is as fast as any other, so the autotuner takes its first."""
    if interpreter.is_emulated() and not emulation_log.IS_FAST:
        launch()
    return [1.0] * len(quantiles) if quantiles else 1.0


def _tell_of_offer(label: str, number: int) -> None:
    emulation_log.add(emulation_log.OFFER, label, str(number))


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
    launcher_cls = Launcher

    def __init__(self) -> None:
        """Triton's own imports PyTorch, which may be what is importing Triton."""

    def get_current_target(self) -> Any:
        return importlib.import_module("triton.backends.compiler").GPUTarget(
            "cuda", interpreter.architecture(), 32
        )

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
        return divmod(interpreter.architecture(), 10)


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
    if interpreter.is_emulated() and not emulation_log.IS_FAST:
        # Outside a test, conformance-emulate runs the whole program again for each configuration.
        Tuning(emulation_log.CONFIGURATION, on_offer=_tell_of_offer).take_charge()
