"""Where workers come from: a fork of the caller for each check, or with a GPU one process for all checks."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import threading
from typing import Protocol

import torch

from conformance.check import sending, surroundings
from conformance.check.subject import Subject
from conformance.check.worker_process import WorkerProcess
from conformance.virtual_gpu import operators
from conformance.virtual_gpu.interpreter import ARCHITECTURE_VARIABLE

_MOST_FORKS = 4
# Placing a fault on a GPU takes a second worker, and shrinking it several more.
_SPARES_AFTER_A_LOSS = 2


def can_fork() -> bool:
    """CUDA does not survive a fork, nor do the threads that autograd starts for a GPU."""
    return not torch.cuda.is_available()


class Workers(Protocol):
    # How many may work at once, and how many a check may lose before it stops.
    most: int
    affordable_losses: int

    def start(self) -> WorkerProcess:
        """One that has been given the job."""

    def release(self, worker: WorkerProcess) -> None:
        """One that has done the job and is unharmed."""


class Forks:
    """A fork has the caller's exact state."""

    affordable_losses = 64

    def __init__(self, subject: Subject, backend: str, watches_for_gpu: bool) -> None:
        self._subject, self._backend, self._watches_for_gpu = subject, backend, watches_for_gpu
        self.most = 1 if subject.job.is_large else min(len(os.sched_getaffinity(0)), _MOST_FORKS)
        preload(backend, needs_triton=watches_for_gpu)

    def start(self) -> WorkerProcess:
        return WorkerProcess.forked(self._backend, self._subject.job, self._watches_for_gpu)

    def release(self, worker: WorkerProcess) -> None:
        worker.close()


def preload(backend: str, needs_triton: bool) -> None:
    """What each fork would otherwise load for itself."""
    importlib.import_module("torch._dynamo")
    if backend == "ptx" or needs_triton:
        _prepare_triton(compiles=backend != "cpu")
    if backend == "ptx" and torch.version.cuda is not None:
        operators.register()
        importlib.import_module("torch._inductor.config")


def _prepare_triton(compiles: bool) -> None:
    # The worker says what is wrong with a missing or an old one.
    with contextlib.suppress(ImportError, AttributeError):
        triton = importlib.import_module("triton")
        if compiles:
            # These hash Triton's installation, and ask its assembler for its version.
            importlib.import_module("triton.runtime.cache").triton_key()
            target = triton.backends.compiler.GPUTarget("cuda", 90, 32)
            triton.compiler.make_backend(target).hash()
            # The first launch imports this.
            importlib.import_module("triton.experimental.gluon.nvidia.hopper")


class _Idle(threading.local):
    """A worker ends with the thread that has started it, so each thread has its own."""

    def __init__(self) -> None:
        self.owner = os.getpid()
        self.workers: dict[tuple[str, str, str], list[WorkerProcess]] = {}
        # The user's modules as they were when the workers could last have imported them.
        self.modules: dict[str, tuple[int, int]] = {}


_idle = _Idle()


def _stamps(modules: dict[str, str]) -> dict[str, tuple[int, int]]:
    return {
        name: (id(sys.modules[name].__spec__), os.stat(file).st_mtime_ns)
        for name, file in modules.items()
        if os.path.exists(file)
    }


class LongLived:
    """The kernel is sent to a worker that stays for the next check."""

    most = 1
    affordable_losses = 4

    def __init__(self, subject: Subject, backend: str) -> None:
        gpu = (
            subject.gpu.index
            if subject.gpu.index is not None
            else torch.cuda.current_device()
            if backend == "cuda"
            else 0
        )
        modules = sending.own_modules()
        self._parcels = sending.pack(subject.job, subject.reach, list(modules), keeps_gpu=backend == "cuda")
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        self._backend, self._gpu = (
            backend,
            "" if backend != "cuda" else visible.split(",")[gpu] if visible else str(gpu),
        )
        self._architecture = (subject.job.options.arch or "") if backend == "ptx" else ""
        self._has_started = False
        if _idle.owner != os.getpid():
            _idle.__init__()  # type: ignore[misc]
        stamps = _stamps(modules)
        if any(_idle.modules.get(name, stamp) != stamp for name, stamp in stamps.items()):
            for workers in _idle.workers.values():
                while workers:
                    workers.pop().close()
        _idle.modules |= stamps
        self._idle = _idle.workers.setdefault((backend, self._gpu, self._architecture), [])

    def _spawned(self) -> WorkerProcess:
        own = {"CUDA_VISIBLE_DEVICES": self._gpu, ARCHITECTURE_VARIABLE: self._architecture}
        return WorkerProcess.spawned(self._backend, surroundings.environment() | own)

    def start(self) -> WorkerProcess:
        for ended in [worker for worker in self._idle if worker.has_ended()]:
            self._idle.remove(ended)
            ended.close()
        worker = self._idle.pop(0) if self._idle else self._spawned()
        while self._has_started and len(self._idle) < _SPARES_AFTER_A_LOSS:
            self._idle.append(self._spawned())
        self._has_started = True
        try:
            # If it has ended, the supervisor says how.
            with contextlib.suppress(ConnectionError):
                for parcel in self._parcels:
                    worker.link.send_parcel(parcel)
        except BaseException:
            worker.close()
            raise
        return worker

    def release(self, worker: WorkerProcess) -> None:
        worker.link.tell("end")
        self._idle.insert(0, worker)
