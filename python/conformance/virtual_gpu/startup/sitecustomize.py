"""conformance-emulate puts this folder on PYTHONPATH, so that every Python process gets the virtual GPU.

Any version of Python may run this file, so it loads nothing until a library for GPUs is imported.
"""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
# Those of PREPARERS in virtual_gpu/libraries.py.
_PREPARED = (
    "torch",
    "torch._inductor.config",
    "triton",
    "cupy",
    "numba.cuda",
    "tilelang",
    "tvm_ffi.cpp.extension",
)


class _Finder:
    """Finds the package wherever conformance-emulate has it, and prepares those libraries."""

    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name == "conformance":
            return importlib.machinery.PathFinder.find_spec(name, [os.path.normpath(f"{_HERE}/../../..")])
        if name not in _PREPARED:
            return None
        others = (own.find_spec(name, path) for own in sys.meta_path if own is not self)  # type: ignore[arg-type]
        spec = next(filter(None, others), None)
        if spec is not None and spec.loader is not None:
            usual = spec.loader.exec_module

            def exec_module(module: object) -> None:
                usual(module)  # type: ignore[arg-type]
                importlib.import_module("conformance.virtual_gpu.libraries").PREPARERS[name]()

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


if "CONFORMANCE_EMULATE_LOG" in os.environ:
    sys.meta_path.insert(0, _Finder())
    plugins = [*os.environ.get("PYTEST_PLUGINS", "").split(","), "conformance.virtual_gpu.pytest_suite"]
    os.environ["PYTEST_PLUGINS"] = ",".join(dict.fromkeys(filter(None, plugins)))
    # PyTorch's idle threads would spin on the cores that the interpreter needs.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # PyTorch reads it as it loads. Its other allocators would hide where each tensor ends.
    for variable in ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"):
        os.environ.pop(variable, None)

# That of the system or the user, which this one hides.
hidden = importlib.machinery.PathFinder.find_spec(__name__, [own for own in sys.path if own != _HERE])
if hidden is not None and hidden.loader is not None:
    hidden.loader.exec_module(importlib.util.module_from_spec(hidden))
