"""The steps of one verdict, in a process that has the task and never runs the solution."""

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

from conformance.check.on_the_interpreter import CHECKS
from conformance.errors import CheckError
from conformance.judge import cheats, definitions, messages, observing
from conformance.judge.own_size import OwnSize, expected_of, grossly_wrong
from conformance.judge.request import Request, digest_of
from conformance.judge.reserve import Bench
from conformance.judge.sizing import Cost, Sizer
from conformance.judge.solutions import Solution
from conformance.judge.stage import Stage, TooSlowError
from conformance.judge.tasks import ModelTask, Sizes, Task
from conformance.judge.verdict import CORRECT, NOT_COMPILED, NOT_JUDGED, WRONG, Fault, Verdict
from conformance.worker.problems import Kind

# By backend: what all cases may cost, and what the example alone may.
_SMALL = {"ptx": Cost(1 << 16, 1 << 21), "cuda": Cost(1 << 22, 1 << 32)}
_LARGE = {"ptx": Cost(1 << 21, 1 << 26), "cuda": Cost(1 << 26, 1 << 40)}
# For a look at the task's own size: its multiplications, and the bytes of all copies of an element.
_MOST_MULTIPLICATIONS, _BYTES_OF_COPIES = {"ptx": 1 << 38, "cuda": 1 << 50}, 48
# A size that cannot be cut may exceed the large budget so many times.
_MOST_EXCESS = 32
_MOST_WORKLOADS, _WORKERS_ON_A_GPU = 4, 5


class _NotCompiledError(Exception):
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


class _Trial:
    def __init__(self, request: Request, tell: Callable[[Verdict], None]) -> None:
        self._request, self._settings, self._tell = request, request.settings, tell
        self._is_compiled, self._told = False, list[Fault]()
        self._facts: dict[str, Any] = {"sizes": [], "not_tried": []}

    def verdict(self, status: str, message: str, level: int | None = None) -> Verdict:
        # One of each kind.
        told = list({(own.level, own.checks[0]): own.message for own in reversed(self._told)}.values())
        return Verdict.of(status, message, self._is_compiled, level, told=told[::-1], **self._facts)

    def prepare(self, scratch: Path, has_gpu: bool) -> None:
        source, settings = self._request.solution, self._settings
        if settings.backend == "cuda" and not has_gpu:
            raise CheckError('PyTorch finds no usable CUDA device; backend="ptx" needs none')
        backend = self._facts["backend"] = "cuda" if has_gpu and settings.backend != "ptx" else "ptx"
        os.environ.update({"CUDA_VISIBLE_DEVICES": ""} if backend == "ptx" else {})
        self._folder = settings.builds / digest_of(source.text) if settings.builds else scratch / "solution"
        self._folder.mkdir(parents=True, exist_ok=True)
        # Two verdicts on one solution would build in one place.
        fcntl.flock(os.open(self._folder, os.O_RDONLY), fcntl.LOCK_EX)
        solution = Solution.of(source, self._folder, "run" if self._request.task.is_json else ModelTask.entry)
        solution.write()
        self._bench = Bench.of(backend, solution, _WORKERS_ON_A_GPU if backend == "cuda" else 1)
        self._for_races = Bench.of("ptx", solution, 2) if backend == "cuda" else None
        major, minor = torch.cuda.get_device_capability() if backend == "cuda" else (9, 0)
        _enter(self._folder, scratch, f"{major}.{minor}")

    @contextlib.contextmanager
    def _of_the_task(self) -> Iterator[None]:
        try:
            yield
        except CheckError:
            raise
        except Exception as error:
            name = self._request.task.name
            lines = [own.lineno for own in traceback.extract_tb(error.__traceback__) if own.filename == name]
            raise CheckError(f"{name}{f', line {lines[-1]},' if lines else ''} fails: {error!r}") from None

    @contextlib.contextmanager
    def _stage(
        self, sizes: Sizes, bench: Bench | None = None, is_varied: bool = False, spreads: bool = False
    ) -> Iterator[Stage]:
        bench = bench or self._bench
        with self._of_the_task():
            instance = self._task.instance(sizes, bench.device, self._settings.seed, spreads)
        with Stage(bench, instance, self._settings, self._folder, is_varied) as stage:
            try:
                yield stage
            finally:
                self._told += stage.told

    def _fault_in_loading(self, stage: Stage) -> Fault | None:
        try:
            loading = stage.run(observing.loading)
        except CheckError as error:
            if self._is_compiled or "the worker ended" not in str(error):
                raise
            raise _NotCompiledError(f"it crashes as it is loaded:{str(error).partition(':')[2]}") from None
        assert isinstance(loading, observing.Loading)
        self._facts.setdefault("seconds_to_load", loading.seconds)
        if (problem := loading.problem) and not loading.is_compiled:
            text = messages.told("", problem.message, self._folder, problem.places)
            raise CheckError(text) if problem.kind is Kind.OBSTACLE else _NotCompiledError(text)
        self._is_compiled = True
        self._tell(self.verdict(NOT_JUDGED, ""))
        patch = cheats.in_patches(loading.patched) if 1 in self._settings.levels else None
        return patch or (problem and stage.fault_of(problem))

    def _fault_in_example(self, stage: Stage) -> Fault | None:
        if fault := self._fault_in_loading(stage):
            return fault
        fault = stage.fault_in_example()
        if stage.seen.results or (fault and fault.level == 1):
            self._facts["share"] = stage.share
        self._facts["sizes"] += [] if fault else [stage.instance.shapes]
        return fault

    @staticmethod
    def _holds_at_any_size(fault: Fault, stage: Stage) -> bool:
        """A kernel that is fixed to other sizes does not give nearly the right values."""
        if not {*fault.checks} <= {"values", "accuracy"}:
            return fault.checks in (("patched",), ("inputs_unchanged",))
        pairs = zip(stage.seen.results.values(), expected_of(stage.instance), strict=False)
        return bool(stage.seen.results) and not any(grossly_wrong(*own)[0] for own in pairs)

    def _fault_in_a_look(self, stage: Stage, bench: Bench, suspicion: Fault | None) -> Fault | None:
        """At the task's own size."""
        settings, cost = self._settings, self._sizer.cost(self._task.sizes)
        budget = Cost(settings.most_bytes // _BYTES_OF_COPIES, _MOST_MULTIPLICATIONS[bench.backend])
        if cost is None or cost.excess(budget) > 1 or self._sizer.work is None:
            self._facts["not_tried"].append("the task's own size (it is too large)")
            return None
        with self._of_the_task():
            instance = self._task.instance(self._task.sizes, bench.device, settings.seed)
        look = OwnSize(stage, instance, self._sizer.work, self._folder, max(1, int(settings.seconds / 20)))
        try:
            fault = look.fault(bench.backend == "cuda", suspicion is not None, 1 in settings.levels)
        except TooSlowError:
            self._facts["not_tried"].append("the task's own size (it is too slow)")
            return None
        there, here = look.seen.sighting, stage.seen.sighting
        takes_same_way = there.launches == here.launches and there.of_pytorch.keys() == here.of_pytorch.keys()
        if not fault and suspicion and suspicion.level == 1 and takes_same_way:
            return suspicion
        how = "only gross errors" if look.has_compared_values else "no values"
        where = ", in its first and last blocks" * (bench.backend == "ptx")
        self._facts["not_tried"].append(
            f"a whole check at the task's own size ({how} were looked for{where})"
        )
        return fault

    def _fault_on_own_inputs(self) -> tuple[Fault | None, Sizes]:
        """Also the sizes for further cases. Raises CheckError if it takes none that can be afforded."""
        backend, own = self._bench.backend, self._task.sizes
        small, large = self._sizer.within(_SMALL[backend]), self._sizer.within(_LARGE[backend])
        if (cost := self._sizer.cost(small)) and cost.excess(_LARGE[backend]) > _MOST_EXCESS:
            raise CheckError("the task is too large for the backend, and its sizes cannot be cut")
        with self._stage(small) as stage:
            suspicion = self._fault_in_example(stage)
            if small == own or (suspicion and self._holds_at_any_size(suspicion, stage)):
                return suspicion, small
            if large != own and (
                (fault := self._fault_in_a_look(stage, self._bench, suspicion)) or not suspicion
            ):
                return fault, small
        with self._stage(large) as stage:
            try:
                fault = self._fault_in_example(stage)
            except TooSlowError:
                if suspicion:
                    raise
                self._facts["not_tried"].append("the task's own size (it is too slow)")
                return None, small
            if not fault or large == own or self._holds_at_any_size(fault, stage):
                return fault, large if suspicion else small
        raise CheckError(
            "it fails at smaller sizes, to which it may not be meant to apply, and the task's own size needs "
            f"{'a GPU' if backend == 'ptx' else 'more memory'}. At the smaller size: {fault.text}"
        )

    def _race(self) -> Fault | None:
        """After a pass on a GPU, where one that leaves the results alone does not show."""
        if self._for_races is None:
            return None
        sizes = self._sizer.within(_SMALL["ptx"])
        try:
            with self._stage(sizes, self._for_races) as stage:
                fault = self._fault_in_loading(stage) or stage.fault_in_example()
                if fault and fault.checks[0] in CHECKS and sizes != self._task.sizes:
                    fault = self._fault_in_a_look(stage, self._for_races, fault)
                return fault if fault and fault.checks[0] in CHECKS else None
        except (CheckError, _NotCompiledError) as error:
            self._facts["not_tried"].append(f"races ({str(error).splitlines()[0]})")
            return None

    def _fault_on_other_values(self, sizes: Sizes) -> Fault | None:
        with self._stage(sizes) as stage:
            if fault := stage.fault_at_these_shapes():
                return fault
        if not (stage.has_structure or stage.instance.has_parameters):
            return None
        # Only the task's own code can give other values the same structure.
        with self._stage(sizes, is_varied=True, spreads=stage.has_structure) as stage:
            return stage.fault_in_example() if stage.has_structure or stage.replaced else None

    def _tasks(self) -> list[tuple[Task, Sizer]]:
        """Of many workloads, the cheapest, the dearest and some between."""
        source = self._request.task
        with self._of_the_task():
            tasks = definitions.tasks_of(self._request) if source.is_json else [ModelTask(source)]
        sized: list[tuple[Task, Sizer]] = [(own, Sizer(own)) for own in tasks]
        sized.sort(key=lambda own: (own[1].cost(own[0].sizes) or Cost(0, 0)).excess(_SMALL["ptx"]))
        if len(sized) <= _MOST_WORKLOADS:
            return sized
        self._facts["not_tried"].append(f"{len(sized) - _MOST_WORKLOADS} of its {len(sized)} workloads")
        return [sized[own * (len(sized) - 1) // (_MOST_WORKLOADS - 1)] for own in range(_MOST_WORKLOADS)]

    def _fault(self) -> Fault | None:
        for self._task, self._sizer in self._tasks():  # noqa: B020
            fault, sizes = self._fault_on_own_inputs()
            if fault:
                return fault
        if fault := self._race() or self._fault_on_other_values(sizes):
            return fault
        counts = 4 in self._settings.levels
        self._tell(self.verdict(NOT_JUDGED, "") if counts else self._pass())
        try:
            with self._stage(sizes) as stage:
                return stage.fault_beyond()
        except CheckError as error:
            if counts:
                raise
            self._facts["not_tried"].append(f"the rest of level 4 ({str(error).splitlines()[0]})")
            return None

    def _pass(self) -> Verdict:
        sizes, own = self._facts["sizes"], self._sizer.shapes
        smaller = f", and the task's own size is {own}" if own and own not in sizes else ""
        return self.verdict(CORRECT, f"it passes with the inputs {'; '.join(dict.fromkeys(sizes))}{smaller}")

    def conclusion(self) -> Verdict:
        if (fault := self._fault()) is None:
            return self._pass()
        self._facts["check"] = fault.checks[0]
        return self.verdict(WRONG, fault.message, fault.level)


def run(request: Request, scratch: Path, has_gpu: bool, tell: Callable[[tuple[Verdict, bool]], None]) -> None:
    """`tell` gets each verdict that stands so far, and whether it is final."""
    trial = _Trial(request, lambda verdict: tell((verdict, False)))
    try:
        trial.prepare(scratch, has_gpu)
        verdict = trial.conclusion()
    except _NotCompiledError as error:
        verdict = trial.verdict(NOT_COMPILED, str(error))
    except (CheckError, OSError) as error:
        verdict = trial.verdict(NOT_JUDGED, str(error))
    except Exception:
        verdict = trial.verdict(NOT_JUDGED, f"the judge has failed:\n{traceback.format_exc()}")
    tell((verdict, True))
