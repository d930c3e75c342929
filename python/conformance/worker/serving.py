"""The life of a worker of `check`: a fork of the caller for one check, or a new process for many."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import fcntl
import gc
import importlib
import json
import mmap
import os
import select
import signal
import sys
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from conformance.errors import CheckError
from conformance.programs import harness_module
from conformance.tracing.held import moved
from conformance.virtual_gpu import libraries, tripwires
from conformance.virtual_gpu.interpreter import ARCHITECTURE_VARIABLE
from conformance.worker import abi, library
from conformance.worker.allocations import GuardedAllocations
from conformance.worker.job import Job
from conformance.worker.link import Link
from conformance.worker.modes import plain_modes
from conformance.worker.session import Session

# The harness's heartbeat lies at the start of a file in shared memory. After it comes the stack of a crash.
HEARTBEAT_BYTES = 4096
# Makes a worker write its stack there.
STACK_SIGNAL = signal.SIGUSR2
_LIBC = ctypes.CDLL(None)
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_callers_streams: list[Any] = []


def _out_of_reach(descriptor: int) -> int:
    """Far above the numbers that a program closes, or writes to, by mistake."""
    moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 200)
    os.close(descriptor)
    return moved


class _Worker:
    def __init__(self, link: Link, status: int, backend: str) -> None:
        self.link = link
        # Before the harness adds its handler for guard pages, which passes other faults on to this one.
        faulthandler.disable()
        faulthandler.enable(status, all_threads=False)
        faulthandler.register(STACK_SIGNAL, status, all_threads=True)
        self._heartbeat = mmap.mmap(status, HEARTBEAT_BYTES)
        if backend == "ptx":
            libraries.activate_in_worker(harness_module())
        # Where the harness keeps its tensors. The virtual GPU's memory is the host's.
        self._device = device = "cuda" if backend == "cuda" else "cpu"
        if backend == "cuda":
            torch.cuda.init()
        address = ctypes.addressof(ctypes.c_char.from_buffer(self._heartbeat))
        self._run = json.loads(
            library.ask("start", backend=backend, target=abi.TARGETS[device], heartbeat=address)
        )
        # A fresh mapping for each large temporary would cost more than the arithmetic on it.
        _LIBC.mallopt(_M_MMAP_MAX, 0)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        self.allocations = GuardedAllocations(library.harness(), "cpu" if backend == "cpu" else "cuda")

    def serve(self, job: Job) -> None:
        with plain_modes(), moved(job.movable, torch.device(self.allocations.device)):
            session = Session(job, self.link, self.allocations, self._device)
            self.link.tell("ready", self._run)
            while (request := self.link.listen())[0] != "end":
                method, arguments = request
                try:
                    reply: tuple[str, Any] = ("answer", getattr(session, method)(*arguments))
                except CheckError as error:
                    reply = ("error", str(error))
                _flush()
                self.link.tell(*reply)
            session.close()


def _flush() -> None:
    # The kernel may have closed them.
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


def _live(link_descriptor: int, status: int, backend: str, work: Callable[[_Worker], None]) -> NoReturn:
    try:
        link = Link(_out_of_reach(link_descriptor))
        try:
            work(_Worker(link, _out_of_reach(status), backend))
        except CheckError as error:
            link.tell("error", str(error))
        except Exception:
            link.tell("error", f"the worker failed:\n{traceback.format_exc()}")
    finally:
        # Exit handlers are the caller's, or could touch memory that the harness has unmapped.
        os._exit(0)


def _leave_the_caller(output: int) -> None:
    """For a fork."""
    os.setpgid(0, 0)
    # The caller's garbage is not this process's to finalise.
    gc.freeze()
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM):
        signal.signal(number, signal.SIG_DFL)
    for descriptor, source in ((0, os.open(os.devnull, os.O_RDONLY)), (1, output), (2, output)):
        os.dup2(source, descriptor)
    # Kept, since dropping them would write what the caller has buffered a second time.
    _callers_streams.extend((sys.stdout, sys.stderr))
    sys.stdout = sys.stderr = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115


def be_fork(link: int, status: int, output: int, backend: str, job: Job, watches_for_gpu: bool) -> NoReturn:
    def work(worker: _Worker) -> None:
        def give_way() -> NoReturn:
            worker.link.tell("wants_gpu")
            os._exit(0)

        if watches_for_gpu:
            tripwires.install(give_way)
        worker.serve(job)

    _leave_the_caller(output)
    os.environ[ARCHITECTURE_VARIABLE] = job.options.arch or ""
    _live(link, status, backend, work)


def main(link: str, status: str, backend: str) -> NoReturn:
    def work(worker: _Worker) -> None:
        receive = importlib.import_module("conformance.check.sending").receive
        worker.allocations.warm_up()
        gc.freeze()
        while True:
            with contextlib.ExitStack() as during_check:
                worker.serve(receive(worker.link, during_check))
            gc.collect()
            _LIBC.malloc_trim(0)
            if backend == "cuda" and torch.cuda.memory_reserved() > 1 << 30:
                torch.cuda.empty_cache()

    _live(int(link), int(status), backend, work)


def be_spare(link: int, status: int, output: int, backend: str, waits: bool) -> NoReturn:
    """A fork that is sent its jobs. If it `waits`, it does not take its GPU before the first."""
    _leave_the_caller(output)
    os.environ.update({"CUDA_VISIBLE_DEVICES": ""} if backend == "ptx" else {})
    select.select([link], [], [], None if waits else 0)
    main(str(link), str(status), backend)
