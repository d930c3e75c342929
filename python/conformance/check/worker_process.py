"""The caller's side of one worker process."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import signal
import socket
import struct
import sys
import time
import warnings
from collections.abc import Callable, Mapping
from typing import NoReturn

from conformance.programs import python_running
from conformance.worker import serving
from conformance.worker.job import Job
from conformance.worker.link import Link
from conformance.worker.sources import Place

# As harness/execute/heartbeat.hpp: when the call began, whether it may compile, and what it is.
_HEARTBEAT = struct.Struct("q?400s")
_KEPT_AT_EACH_END = 2000
_OMP_PAUSE_HARD = 2
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in ', re.MULTILINE)


class WorkerProcess:
    """It leads a process group, so that Ctrl-C reaches only the caller, and its helpers end with it."""

    def __init__(self, start: Callable[[int, int, int], int]) -> None:
        """`start` takes the worker's link, its status file and its output, and gives its process id."""
        self._log = b""
        self._end: int | None = None
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as own:
            near, far = (end.detach() for end in socket.socketpair())
            self.link = own.enter_context(Link(near))
            self.output, printed = os.pipe()
            self._status = os.memfd_create("conformance-status")
            for stack, descriptor in (
                (own, self.output),
                (own, self._status),
                (theirs, far),
                (theirs, printed),
            ):
                stack.callback(os.close, descriptor)
            os.set_blocking(self.output, False)
            os.write(self._status, bytes(serving.HEARTBEAT_BYTES))
            self._id = start(far, self._status, printed)
            self._descriptors = own.pop_all()

    @classmethod
    def _of_a_fork(cls, live: Callable[[int, int, int], object]) -> WorkerProcess:
        def start(link: int, status: int, output: int) -> int:
            # A fork would wait for ever for the threads that OpenMP keeps. They come back when needed.
            with contextlib.suppress(AttributeError):
                ctypes.CDLL(None).omp_pause_resource_all(_OMP_PAUSE_HARD)
            with warnings.catch_warnings():
                # Python warns of any other thread, and pytest-xdist has one.
                warnings.simplefilter("ignore", DeprecationWarning)
                child = os.fork()
            if child == 0:
                _in_child(lambda: live(link, status, output))
            return child

        return cls(start)

    @classmethod
    def forked(cls, backend: str, job: Job, watches_for_gpu: bool) -> WorkerProcess:
        return cls._of_a_fork(
            lambda link, status, output: serving.be_fork(link, status, output, backend, job, watches_for_gpu)
        )

    @classmethod
    def spare(cls, backend: str, waits: bool, prepare: Callable[[], None]) -> WorkerProcess:
        def live(link: int, status: int, output: int) -> None:
            prepare()
            serving.be_spare(link, status, output, backend, waits)

        return cls._of_a_fork(live)

    @classmethod
    def spawned(cls, backend: str, environment: Mapping[str, str]) -> WorkerProcess:
        def start(link: int, status: int, output: int) -> int:
            code = "from conformance.worker.serving import main; main(*sys.argv[1:])"
            actions: list[tuple[object, ...]] = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)]
            actions += [
                (os.POSIX_SPAWN_DUP2, *pair)
                for pair in ((output, 1), (output, 2), (link, link), (status, status))
            ]
            command = [*python_running(code), str(link), str(status), backend]
            return os.posix_spawn(sys.executable, command, environment, file_actions=actions, setpgroup=0)

        return cls(start)

    def has_ended(self) -> bool:
        # It stays unreaped until `stop`, so that its group's id cannot pass to another process.
        try:
            return os.waitid(os.P_PID, self._id, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
        except ChildProcessError:
            return True

    def kill(self) -> None:
        for target in (-self._id, self._id) if self._end is None else ():
            with contextlib.suppress(ProcessLookupError):
                os.kill(target, signal.SIGKILL)

    def stop(self) -> str:
        """Says how it ended."""
        if self._end is None:
            self.kill()
            self._end = 0
            with contextlib.suppress(ChildProcessError):
                self._end = os.waitstatus_to_exitcode(os.waitpid(self._id, 0)[1])
        if self._end < 0:
            return f"the process was killed by signal {-self._end} ({signal.strsignal(-self._end)})"
        return f"the process exited with code {self._end}"

    def close(self) -> None:
        self.stop()
        self._descriptors.close()

    def heartbeat(self) -> tuple[float | None, bool, str]:
        """How long the kernel's present call has taken, whether it may compile, and which it is."""
        entered, may_compile, text = _HEARTBEAT.unpack(os.pread(self._status, _HEARTBEAT.size, 0))
        seconds = (time.monotonic_ns() - entered) / 1e9 if entered else None
        return seconds, may_compile, text.partition(b"\0")[0].decode(errors="replace")

    def ask_for_stack(self) -> None:
        os.kill(self._id, serving.STACK_SIGNAL)
        time.sleep(0.1)

    def stack(self) -> list[Place]:
        """The kernel's frames at a crash or a hang, innermost first."""
        text = os.pread(self._status, 1 << 16, serving.HEARTBEAT_BYTES).decode(errors="replace")
        thread = next((part for part in text.split("\n\n") if "conformance/worker/calls.py" in part), "")
        return [
            (file, int(line))
            for file, line in _FRAME.findall(thread.partition("conformance/worker/calls.py")[0])
        ]

    def read_output(self) -> None:
        """Keeps only the start and the end of it, however much is printed."""
        with contextlib.suppress(BlockingIOError):
            self._log += os.read(self.output, 1 << 20)
        if len(self._log) > 2 * _KEPT_AT_EACH_END:
            self._log = self._log[:_KEPT_AT_EACH_END] + b"\n[...]\n" + self._log[-_KEPT_AT_EACH_END:]

    def take_log(self) -> str:
        self.read_output()
        log, self._log = self._log, b""
        return log.decode(errors="replace")


def _in_child(work: Callable[[], object]) -> NoReturn:
    try:
        work()
    finally:
        os._exit(2)
