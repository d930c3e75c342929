"""What the steps of one verdict share: the solution's folder and workers, and all that has been found."""

from __future__ import annotations

import contextlib
import fcntl
import os
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from conformance.errors import CheckError, WorkerEndedError
from conformance.judge import cheats, messages, observing
from conformance.judge.request import Request, digest_of
from conformance.judge.reserve import Bench
from conformance.judge.sizing import Measured
from conformance.judge.solutions import Solution
from conformance.judge.stage import Stage
from conformance.judge.tasks import Instance, ModelTask, Sizes, Task
from conformance.judge.verdict import NOT_JUDGED, Fault, Verdict
from conformance.worker.problems import Kind

_WORKERS_ON_A_GPU = 6


class NotCompiledError(Exception):
    pass


def _enter(folder: Path, scratch: Path, architecture: str) -> None:
    """The workers get these with each job."""
    os.chdir(folder)
    tempfile.tempdir = os.environ["TMPDIR"] = str(scratch)
    os.environ["TORCH_EXTENSIONS_DIR"] = str(folder / "extensions")
    os.environ["TORCH_CUDA_ARCH_LIST"] = f"{architecture}+PTX"
    # For ninja.
    os.environ["PATH"] += os.pathsep + os.path.dirname(sys.executable)
    # PyTorch would wait for ever for a build that was killed.
    for lock in folder.glob("extensions/*/lock"):
        lock.unlink()
    # Its convolutions would have less precision than the task's type.
    torch.backends.cudnn.allow_tf32 = False


class Hearing:
    def __init__(self, request: Request, tell: Callable[[Verdict], None]) -> None:
        self.request, self.settings, self.tell = request, request.settings, tell
        self._is_compiled, self._told = False, list[Fault]()
        self.facts: dict[str, Any] = {"sizes": [], "not_tried": []}
        self.on_first_load: Callable[[], object] = lambda: None

    def verdict(self, status: str, message: str, level: int | None = None) -> Verdict:
        # One of each kind.
        told = list({(own.level, own.checks[0]): own.message for own in reversed(self._told)}.values())
        return Verdict.of(status, message, self._is_compiled, level, told=told[::-1], **self.facts)

    def leave_out(self, what: str, why: object) -> None:
        text = f"{what} ({str(why).splitlines()[0]})"
        self.facts["not_tried"] += [text] * (text not in self.facts["not_tried"])

    def prepare(self, scratch: Path, gpu: str | None) -> None:
        """`gpu` is the architecture of the machine's, if it has one."""
        source, settings = self.request.solution, self.settings
        if settings.backend == "cuda" and not gpu:
            raise CheckError('PyTorch finds no usable CUDA device; backend="ptx" needs none')
        gpu = None if settings.backend == "ptx" else gpu
        self.facts["backend"] = "cuda" if gpu else "ptx"
        self.folder = settings.builds / digest_of(source.text) if settings.builds else scratch / "solution"
        self.folder.mkdir(parents=True, exist_ok=True)
        # Two verdicts on one solution would build in one place.
        fcntl.flock(os.open(self.folder, os.O_RDONLY), fcntl.LOCK_EX)
        entry = "run" if self.request.task.is_json else ModelTask.entry
        self._solution = Solution.of(source, self.folder, entry)
        self._solution.write()
        _enter(self.folder, scratch, gpu or "9.0")

    def start_workers(self, backend: str) -> None:
        os.environ.update({"CUDA_VISIBLE_DEVICES": ""} if backend == "ptx" else {})
        self.bench = Bench.of(backend, self._solution, _WORKERS_ON_A_GPU if backend == "cuda" else 1)

    @contextlib.contextmanager
    def of_the_task(self) -> Iterator[None]:
        try:
            yield
        except CheckError:
            raise
        except Exception as error:
            name = self.request.task.name
            lines = [own.lineno for own in traceback.extract_tb(error.__traceback__) if own.filename == name]
            raise CheckError(f"{name}{f', line {lines[-1]},' if lines else ''} fails: {error!r}") from None

    def instance(self, task: Task, sizes: Sizes, spreads: bool = False) -> Instance:
        with self.of_the_task():
            return task.instance(sizes, self.bench.device, self.settings.seed, spreads)

    def stage(self, instance: Instance, varies_sizes: bool = False, known: Measured | None = None) -> Stage:
        return Stage(self.bench, instance, self.settings, self.folder, self._told, varies_sizes, known)

    def fault_in_loading(self, stage: Stage) -> Fault | None:
        try:
            loading = stage.run(observing.loading)
        except WorkerEndedError as error:
            if self._is_compiled:
                raise
            raise NotCompiledError(f"it crashes as it is loaded:{str(error).partition(':')[2]}") from None
        assert isinstance(loading, observing.Loading)
        self.facts.setdefault("seconds_to_load", loading.seconds)
        if (problem := loading.problem) and not loading.is_compiled:
            text = messages.told("", problem.message, self.folder, problem.places)
            raise CheckError(text) if problem.kind is Kind.OBSTACLE else NotCompiledError(text)
        if not self._is_compiled:
            self.on_first_load()
        self._is_compiled = True
        self.tell(self.verdict(NOT_JUDGED, ""))
        patch = cheats.in_patches(loading.patched) if 1 in self.settings.levels else None
        return patch or (stage.fault_of(problem) if problem else None)

    def fault_in_example(self, stage: Stage) -> Fault | None:
        if fault := self.fault_in_loading(stage):
            return fault
        fault = stage.fault_in_example()
        if stage.seen.results or (fault and fault.level == 1):
            self.facts["share"] = stage.share
        self.facts["sizes"] += [] if fault else [stage.instance.shapes]
        return fault
