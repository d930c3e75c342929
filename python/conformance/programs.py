"""Finds and starts the compiled programs, in a wheel, an installed copy or a checkout."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import NoReturn

from conformance.errors import CheckError

_PACKAGE = Path(__file__).resolve().parent


def program(name: str) -> Path:
    root = _PACKAGE.parents[1]
    is_installed = root.match("share/conformance")
    usual = (
        root.parents[1] / "bin" if is_installed else os.environ.get("CONFORMANCE_BUILD_DIR", root / "build")
    )
    for folder in (_PACKAGE / "prefix/bin", Path(usual)):
        if (folder / name).is_file():
            return (folder / name).resolve()
    raise CheckError(
        f"{name} is not found beside {_PACKAGE}; install the package with pip, or run make programs"
    )


def harness_module() -> Path:
    """The harness as a shared library."""
    folder = program("conformance-run").parent
    beside = folder / "conformance-worker.so"
    return beside if beside.exists() else folder.parent / "lib/conformance/conformance-worker.so"


def python_running(code: str) -> list[str]:
    """A command in which this package can be imported."""
    return [sys.executable, "-c", f"import sys; sys.path[0] = {str(_PACKAGE.parent)!r}; {code}"]


def console_script() -> NoReturn:
    """Becomes the program that this script is named after."""
    os.environ.setdefault("CONFORMANCE_PYTHON", sys.executable)
    os.execv(program(Path(sys.argv[0]).name), sys.argv)
