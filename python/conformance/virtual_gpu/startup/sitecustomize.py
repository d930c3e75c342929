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

if "CONFORMANCE_EMULATE_LOG" in os.environ:
    sys.meta_path.insert(0, importlib.import_module("conformance_finder").Finder())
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
