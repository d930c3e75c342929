"""Tells the user's code from that of Python and of the libraries that every kernel uses."""

from __future__ import annotations

import functools
import re
import site
import sys
import sysconfig
from pathlib import Path
from types import FrameType

# A file and a line.
Place = tuple[str, int]

# The name under which a file that is given as --impl is imported.
USER_MODULE = "conformance.worker.user_file"

_LIBRARIES = ("conformance", "torch", "triton", "numpy", "cloudpickle", "pytest", "_pytest", "pluggy")
_PACKAGE = f"{Path(__file__).parents[1]}/"
_PYTHON = sysconfig.get_path("stdlib") + "/"
_SITES = tuple(f"{folder}/" for folder in (*site.getsitepackages(), site.getusersitepackages()))
_IN_LIBRARY = re.compile(rf"-packages/({'|'.join(_LIBRARIES)})/")


@functools.cache
def is_library(module: str | None) -> bool:
    package = (module or "builtins").partition(".")[0]
    return module != USER_MODULE and (package in _LIBRARIES or package in sys.stdlib_module_names)


def is_in(frame: FrameType, packages: list[str]) -> bool:
    module = frame.f_globals.get("__package__") or frame.f_globals.get("__name__", "")
    return frame.f_globals.get("__name__") != USER_MODULE and module.partition(".")[0] in packages


def is_installed(file: str) -> bool:
    return file.startswith((*_SITES, _PYTHON, _PACKAGE)) or "-packages/" in file


def is_users(file: str) -> bool:
    """That of an installed library of kernels is too."""
    is_pythons = file.startswith("<frozen") or (file.startswith(_PYTHON) and "-packages/" not in file)
    return not (is_pythons or file.startswith(_PACKAGE) or _IN_LIBRARY.search(file))
