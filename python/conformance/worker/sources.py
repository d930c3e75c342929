"""Tells the user's code from that of Python and of the libraries that every kernel uses."""

from __future__ import annotations

import functools
import re
import site
import sys
import sysconfig
from pathlib import Path

# A file and a line.
Place = tuple[str, int]

_LIBRARIES = ("conformance", "torch", "triton", "numpy", "cloudpickle", "pytest", "_pytest", "pluggy")
_PACKAGE = f"{Path(__file__).parents[1]}/"
_PYTHON = sysconfig.get_path("stdlib") + "/"
_SITES = tuple(f"{folder}/" for folder in (*site.getsitepackages(), site.getusersitepackages()))
_IN_LIBRARY = re.compile(rf"-packages/({'|'.join(_LIBRARIES)})/")


@functools.cache
def is_library(module: str | None) -> bool:
    package = (module or "builtins").partition(".")[0]
    return package in _LIBRARIES or package in sys.stdlib_module_names


def is_installed(file: str) -> bool:
    return file.startswith((*_SITES, _PYTHON, _PACKAGE)) or "-packages/" in file


def is_users(file: str) -> bool:
    """That of an installed library of kernels is too."""
    is_pythons = file.startswith("<frozen") or (file.startswith(_PYTHON) and "-packages/" not in file)
    return not (is_pythons or file.startswith(_PACKAGE) or _IN_LIBRARY.search(file))
