"""Forks a process for each verdict, and holds all that it starts to the limits of time and memory."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from multiprocessing import connection
from pathlib import Path
from unittest import mock

import psutil
import torch

from conformance.check import workers
from conformance.judge import trial
from conformance.judge.request import Request
from conformance.judge.verdict import NOT_JUDGED, Verdict
from conformance.virtual_gpu.interpreter import is_emulated

_PR_SET_CHILD_SUBREAPER = 36
# Each look at the memory lists all of the machine's processes.
_POLL_SECONDS = 0.5


def _architecture_of_gpu() -> str | None:
    """In a fork, since a process that has asked can have no forks that use CUDA."""
    if (child := os.fork()) == 0:
        major = minor = 0
        try:
            major, minor = torch.cuda.get_device_capability()
        finally:
            os._exit(10 * major + minor)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return f"{code // 10}.{code % 10}" if code > 0 and not is_emulated() else None


def _uses_more_than(most: int) -> bool:
    def total(exactly: bool) -> int:
        used = 0
        for own in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                used += own.memory_full_info().pss if exactly else own.memory_info().rss
        return used

    # The quick count has the pages that forks share once for each.
    return total(exactly=False) > most and total(exactly=True) > most


def _end_descendants() -> None:
    while descendants := psutil.Process().children(recursive=True):
        for own in descendants:
            with contextlib.suppress(psutil.Error):
                own.kill()
        with contextlib.suppress(ChildProcessError):
            os.wait()


@contextlib.contextmanager
def _started(request: Request, gpu: str | None) -> Iterator[tuple[int, connection.Connection]]:
    near, far = multiprocessing.Pipe(duplex=False)
    with near, far, tempfile.TemporaryDirectory(prefix="conformance-", ignore_cleanup_errors=True) as folder:
        if (child := os.fork()) == 0:
            try:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                for descriptor in (1, 2):
                    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
                # If memory runs out between two looks at it, the kernel is to end these and not the caller.
                with contextlib.suppress(OSError):
                    Path("/proc/self/oom_score_adj").write_text("1000")
                trial.run(request, Path(folder), gpu, far.send)
            finally:
                os._exit(0)
        try:
            yield child, near
        finally:
            _end_descendants()


def _verdict_on(request: Request, gpu: str | None, caller: connection.Connection) -> Verdict:
    """The trial tells from time to time what would stand if it were ended now."""
    settings, started, cause = request.settings, time.monotonic(), ""
    verdict, is_final = Verdict.of(NOT_JUDGED, ""), False
    with _started(request, gpu) as (child, news):
        while not (is_final or cause):
            ready = connection.wait([news, caller], _POLL_SECONDS)
            if caller in ready:
                sys.exit()
            if news in ready:
                verdict, is_final = news.recv()
            elif os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT) and not news.poll():
                cause = "the judging process was killed, or has crashed"
            elif time.monotonic() - started > settings.seconds:
                cause = f"it took more than the limit of {settings.seconds:g} s"
            elif _uses_more_than(settings.most_bytes):
                cause = f"it used more than the limit of {settings.most_bytes / 2**30:.3g} GiB"
    if cause and verdict.metadata["status"] == NOT_JUDGED:
        verdict.metadata["message"] = cause
    elif cause:
        verdict.metadata["not_tried"].append(f"the rest of level 4 ({cause})")
    verdict.metadata["seconds"] = time.monotonic() - started
    return verdict


def main(descriptor: int) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    # A process that a solution has detached then stays a descendant.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    caller, gpu = connection.Connection(descriptor), _architecture_of_gpu()
    with mock.patch.object(torch.cuda, "is_available", lambda: True):
        importlib.import_module("torch.utils.cpp_extension")
    workers.preload("cuda" if gpu else "ptx", needs_triton=True)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            caller.send(_verdict_on(caller.recv(), gpu, caller))
