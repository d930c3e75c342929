"""What each library needs, once it has been imported, to use the virtual GPU."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from conformance.errors import CheckError
from conformance.virtual_gpu import interpreter, triton_driver
from conformance.virtual_gpu.startup.conformance_finder import Finder


def _lack_of_cuda(torch: Any) -> str:
    return (
        f"the virtual GPU needs a build of PyTorch for CUDA, and {sys.executable} has {torch.__version__}. "
        "PyPI's build for Linux is one: pip install --force-reinstall torch"
    )


def prepare_pytorch() -> None:
    torch = importlib.import_module("torch")
    if torch.version.cuda is None:
        print(f"conformance-emulate: {_lack_of_cuda(torch)}", file=sys.stderr)
        return
    interpreter.library()
    # Each tensor then has an allocation of its own, and so exact bounds.
    os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
    importlib.import_module("conformance.virtual_gpu.operators").register()
    torch._C._set_cudnn_enabled(False)
    # NVML would count the real ones.
    torch.cuda._device_count_nvml = lambda: -1
    torch.cuda._sleep = lambda cycles: None
    _count_memory(torch)
    make_graphed = torch.cuda.make_graphed_callables

    def with_written_gradients(*arguments: Any, **options: Any) -> Any:
        """It warms up on gradients that nothing has written."""
        with importlib.import_module("unittest.mock").patch.object(torch, "empty_like", torch.zeros_like):
            return make_graphed(*arguments, **options)

    torch.cuda.make_graphed_callables = with_written_gradients


def _count_memory(torch: Any) -> None:
    """Its allocator keeps no statistics without its cache, and a test of a budget would always pass."""
    counts, usual = interpreter.library().conformance_ptx_tensor_bytes(), torch._C._cuda_memoryStats

    def statistics(device: int) -> Any:
        own = usual(device)
        for kind in ("allocated", "reserved", "active", "requested"):
            own[f"{kind}_bytes"]["all"] |= {"current": counts[0], "peak": counts[1]}
        return own

    torch._C._cuda_memoryStats = statistics
    torch._C._cuda_resetPeakMemoryStats = lambda device: counts.__setitem__(1, counts[0])


def prepare_inductor() -> None:
    # Trees of graphs take the allocator's cache apart. Plain graphs serve.
    importlib.import_module("torch._inductor.config").triton.cudagraph_trees = False


def prepare_bindings() -> None:
    """CuPy too calls CUDA through these. Their runtime is stripped, so its wrappers are redirected."""
    functions = importlib.import_module("cuda.bindings.cyruntime").__pyx_capi__
    kind_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    code_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    is_per_thread = os.environ.get("CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM", "0") != "0"
    for name, capsule in functions.items():
        code = ctypes.c_void_p(code_of(capsule, kind_of(capsule)))
        interpreter.library().conformance_ptx_redirect(name.encode(), code, is_per_thread)


def prepare_cupy() -> None:
    interpreter.library()
    # Its pool would hide where each array ends, and its ready-made reductions hold no PTX for this GPU.
    importlib.import_module("cupy").cuda.set_allocator(None)
    accelerators = importlib.import_module("cupy._core._accelerator")
    accelerators.set_routine_accelerators([])
    accelerators.set_reduction_accelerators([])
    program = importlib.import_module("cupy.cuda.compiler")._NVRTCProgram
    usual = program.compile
    program.compile = lambda self, options=(), *more: usual(self, (*options, "-lineinfo"), *more)


def prepare_numba() -> None:
    interpreter.library()
    dispatcher = importlib.import_module("numba.cuda.dispatcher").CUDADispatcher
    usual = dispatcher.__init__

    def with_lines(
        self: Any, function: Any, targetoptions: dict[str, Any], *more: Any, **options: Any
    ) -> None:
        usual(self, function, targetoptions | {"lineinfo": not targetoptions.get("debug")}, *more, **options)

    dispatcher.__init__ = with_lines
    code = importlib.import_module("numba.cuda.codegen").CUDACodeLibrary
    from_ptx = importlib.import_module("cuda.core").ObjectCode.from_ptx
    code.get_cubin = lambda self, cc=None: from_ptx(self.get_asm_str(cc).encode())


def prepare_tilelang() -> None:
    interpreter.library()
    nvcc: Any = importlib.import_module("tilelang.contrib.nvcc")
    usual = nvcc.compile_cuda
    nvcc.compile_cuda = lambda code, target_format="ptx", *more, **options: usual(
        code, "ptx", *more, **options
    )


def prepare_tvm_ffi() -> None:
    interpreter.library()
    # It would ask nvidia-smi, and keep no PTX.
    builder: Any = importlib.import_module("tvm_ffi.cpp.extension")
    builder._get_cuda_target = lambda: "-gencode=arch=compute_{0},code=compute_{0}".format(
        interpreter.target_for(interpreter.architecture())
    )


PREPARERS: dict[str, Callable[[], None]] = {
    "torch": prepare_pytorch,
    "torch._inductor.config": prepare_inductor,
    "triton": triton_driver.activate,
    "cuda.bindings.cyruntime": prepare_bindings,
    "cupy": prepare_cupy,
    "numba.cuda": prepare_numba,
    "tilelang": prepare_tilelang,
    "tvm_ffi.cpp.extension": prepare_tvm_ffi,
}


def activate_in_worker(harness_module: Path) -> None:
    """For the rest of this process, which may have loaded the real CUDA, but has not used it."""
    torch = importlib.import_module("torch")
    if torch.version.cuda is None:
        raise CheckError(_lack_of_cuda(torch))
    interpreter.take_over(harness_module.parent / "ptx")
    with contextlib.suppress(ModuleNotFoundError):
        triton_driver.activate()
    # A compiler's helpers would have no GPU.
    compiler: Any = importlib.import_module("torch._inductor.config")
    compiler.compile_threads = 1
    for name in filter(sys.modules.get, PREPARERS):
        PREPARERS[name]()
    if not interpreter.is_emulated():
        sys.meta_path.insert(0, Finder())
    _forget_the_lack_of_a_gpu()
    torch.cuda.init()
    # PyTorch settles at its first allocation whether it caches.
    torch.empty(1, device="cuda")
    # Autograd may have started with no thread for a GPU.
    run_backward = torch.autograd._engine_run_backward

    def on_this_thread(*arguments: Any, **options: Any) -> Any:
        with torch.autograd.set_multithreading_enabled(False):
            return run_backward(*arguments, **options)

    torch.autograd._engine_run_backward = on_this_thread


def _forget_the_lack_of_a_gpu() -> None:
    torch = importlib.import_module("torch")
    # By asking for one, the process that this is a fork of has marked it as unable to use CUDA.
    bindings = ctypes.CDLL(str(Path(torch.__path__[0], "lib/libtorch_python.so")))
    bindings._ZN5torch5utils22set_device_in_bad_forkEN3c1010DeviceTypeEb(1, False)
    for function in vars(importlib.import_module("torch.utils._triton")).values():
        getattr(function, "cache_clear", lambda: None)()
