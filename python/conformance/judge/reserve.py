"""The workers of one verdict. None that has run a solution ever judges one, or runs another."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from conformance.check import sending
from conformance.check.subject import Subject
from conformance.check.worker_process import WorkerProcess
from conformance.errors import CheckError
from conformance.judge.candidate import Loaded
from conformance.judge.solutions import Solution


class Reserve:
    """Workers for a Supervisor. With a GPU, `count` are forked at once, since none can be after its use."""

    most, affordable_losses = 1, 64

    def __init__(self, backend: str, solution: Solution | None, count: int) -> None:
        self._backend, self._solution = backend, solution
        # The first gets ready while the task is studied.
        self._idle = [self._forked(waits=number > 0) for number in range(count)]

    def _forked(self, waits: bool) -> WorkerProcess:
        if torch.cuda.is_initialized():
            raise CheckError("it has ended all of its workers")
        return WorkerProcess.spare(self._backend, waits, lambda: setattr(Loaded, "solution", self._solution))

    def serving(self, subject: Subject) -> Reserve:
        self._subject = subject
        return self

    def start(self) -> WorkerProcess:
        worker = self._idle.pop(0) if self._idle else self._forked(waits=False)
        job, reach = self._subject.job, self._subject.reach
        try:
            for parcel in sending.pack(job, reach, [], keeps_gpu=self._backend == "cuda"):
                worker.link.send_parcel(parcel)
        except ConnectionError:
            pass  # The supervisor says how it has ended.
        return worker

    def release(self, worker: WorkerProcess) -> None:
        worker.link.tell("end")
        self._idle.insert(0, worker)


@dataclass(frozen=True)
class Bench:
    backend: str
    running: Reserve
    judging: Reserve

    @classmethod
    def of(cls, backend: str, solution: Solution, count: int) -> Bench:
        return cls(backend, Reserve(backend, solution, count), Reserve(backend, None, 1))

    @property
    def device(self) -> str:
        """Of the task."""
        return "cuda" if self.backend == "cuda" else "cpu"
