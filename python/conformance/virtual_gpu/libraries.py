"""What each library needs, once it has been imported, to use the virtual GPU."""

from __future__ import annotations

import ctypes
import importlib
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

from conformance.errors import CheckError
from conformance.virtual_gpu import interpreter, triton_driver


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


def prepare_triton() -> None:
    triton_driver.activate()


def prepare_cupy() -> None:
    interpreter.library()


def prepare_numba() -> None:
    interpreter.library()


def prepare_tilelang() -> None:
    interpreter.library()


def activate_in_worker(harness_module: Path) -> None:
    """For the rest of this process, which may have loaded the real CUDA, but has not used it."""
    torch = importlib.import_module("torch")
    if torch.version.cuda is None:
        raise CheckError(_lack_of_cuda(torch))
    interpreter.take_over(harness_module.parent / "ptx")
    prepare_pytorch()
    if importlib.util.find_spec("triton") is not None:
        prepare_triton()
    _forget_the_lack_of_a_gpu()
    torch.cuda.init()
    # PyTorch settles at its first allocation whether it caches.
    torch.empty(1, device="cuda")
    # Autograd may have started with no thread for a GPU, and a compiler's helpers would have no GPU.
    run_backward = torch.autograd._engine_run_backward

    def on_this_thread(*arguments: Any, **options: Any) -> Any:
        with torch.autograd.set_multithreading_enabled(False):
            return run_backward(*arguments, **options)

    torch.autograd._engine_run_backward = on_this_thread
    importlib.import_module("torch._inductor.config").compile_threads = 1


def _forget_the_lack_of_a_gpu() -> None:
    torch = importlib.import_module("torch")
    # By asking for one, the process that this is a fork of has marked it as unable to use CUDA.
    bindings = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libtorch_python.so"))
    bindings._ZN5torch5utils22set_device_in_bad_forkEN3c1010DeviceTypeEb(1, False)
    for function in vars(importlib.import_module("torch.utils._triton")).values():
        getattr(function, "cache_clear", lambda: None)()
