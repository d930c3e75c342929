"""Prepares each library for the virtual GPU as it is imported. Any version of Python may run this file."""

from __future__ import annotations

import importlib
import importlib.machinery
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
# Those of PREPARERS in virtual_gpu/libraries.py.
_PREPARED = (
    "torch",
    "torch._inductor.config",
    "triton",
    "cuda.bindings.cyruntime",
    "cupy",
    "numba.cuda",
    "tilelang",
    "tvm_ffi.cpp.extension",
)


class Finder:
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
