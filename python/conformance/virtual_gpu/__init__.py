"""Stands in for a GPU, so that Triton kernels run on the PTX interpreter."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from pathlib import Path

from conformance.errors import CheckError
from conformance.virtual_gpu import torch_without_gpu, triton_driver


def activate(harness_module: Path) -> None:
    """For the rest of this process."""
    if importlib.util.find_spec("triton") is None or importlib.util.find_spec("torch") is None:
        raise CheckError(f"the backend ptx runs Triton kernels, and {sys.executable} lacks triton or torch")
    torch_without_gpu.activate()
    triton = importlib.import_module("triton")
    if not hasattr(triton, "knobs"):
        raise CheckError(
            f"the backend ptx needs Triton 3.4 or later, which comes with PyTorch 2.8, "
            f"and {sys.executable} has {triton.__version__}"
        )
    triton_driver.activate(harness_module.parent / "ptx" / "libconformance-ptx.so")
