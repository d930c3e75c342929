"""Each calling thread's server, which has loaded PyTorch once for all verdicts."""

from __future__ import annotations

import multiprocessing
import os
import subprocess
import threading
import weakref
from multiprocessing.connection import Connection

from conformance.judge.request import Request
from conformance.judge.verdict import NOT_JUDGED, Verdict
from conformance.programs import python_running

# Many verdicts run side by side, and OpenMP's threads would spin on each other's cores.
_THREADS = {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"}
_own = threading.local()


def _end(link: Connection, process: subprocess.Popen[bytes], owner: int) -> None:
    if os.getpid() == owner:
        # A fork of the caller may hold the link open.
        process.terminate()
        process.wait()
    link.close()


def _circumstances() -> object:
    """Ray gives a task its GPU by the environment. pytest's variable changes with every test."""
    return os.getpid(), {name: own for name, own in os.environ.items() if name != "PYTEST_CURRENT_TEST"}


class _Server:
    def __init__(self) -> None:
        self.circumstances = _circumstances()
        self.link, far = multiprocessing.Pipe()
        with far:
            command = python_running(f"from conformance.judge.server import main; main({far.fileno()})")
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                env=_THREADS | dict(os.environ),
                pass_fds=[far.fileno()],
                start_new_session=True,
            )
        self.end = weakref.finalize(self, _end, self.link, self.process, os.getpid())


def ask(request: Request) -> Verdict:
    server: _Server | None = vars(_own).pop("server", None)
    if server is None or server.circumstances != _circumstances() or server.process.poll() is not None:
        server = _Server()
    try:
        server.link.send(request)
        verdict: Verdict = server.link.recv()
    except (EOFError, OSError):
        server.end()
        return Verdict.of(NOT_JUDGED, f"the judge's server has ended with code {server.process.returncode}")
    except BaseException:
        server.end()
        raise
    _own.server = server
    return verdict
