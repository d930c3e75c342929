"""Finds and starts the compiled programs, in a wheel, an installed copy or a checkout."""

from __future__ import annotations

import atexit
import functools
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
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


def python_running(code: str) -> list[str]:
    """A command in which this package can be imported."""
    return [sys.executable, "-c", f"import sys; sys.path[0] = {str(_PACKAGE.parent)!r}; {code}"]


@functools.cache
def warm_workers(uses_gpu: bool) -> str:
    """The address of a server of warm workers, which ends with this process."""
    held = ExitStack()
    atexit.register(held.close)
    address = os.path.join(held.enter_context(tempfile.TemporaryDirectory()), "workers")
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        code = f"from conformance.checking.warm import serve; serve({listener.fileno()}, {uses_gpu})"
        server = subprocess.Popen(
            python_running(code),
            # Threads that spin would take the cores of the other workers.
            env={"OMP_WAIT_POLICY": "passive", **os.environ},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    held.enter_context(server)
    return address


def console_script() -> NoReturn:
    """Becomes the program that this script is named after."""
    os.environ.setdefault("CONFORMANCE_PYTHON", sys.executable)
    os.execv(program(Path(sys.argv[0]).name), sys.argv)
