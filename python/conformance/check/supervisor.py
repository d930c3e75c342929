"""Hands cases to workers, answers their questions, and replaces one that faults, crashes or hangs."""

from __future__ import annotations

import contextlib
import pickle
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from multiprocessing import connection
from typing import Any

from conformance.cases.recipe import Recipe
from conformance.check.progress import Progress
from conformance.check.subject import Subject
from conformance.check.worker_process import WorkerProcess
from conformance.check.workers import Forks, Workers
from conformance.errors import CheckError, WorkerEndedError
from conformance.tracing.host_mode import Tensors
from conformance.worker.job import Outcome
from conformance.worker.problems import Kind, Problem
from conformance.worker.sources import is_users

# A call that may have to compile its kernel gets so many times the time-out.
_COMPILING = 10
# Seconds of waiting work from which on another fork pays for itself.
_WORTH_A_WORKER = 0.1


class WantsGpuError(Exception):
    """A kernel that was run as code for the CPU has asked for a GPU."""


@dataclass
class _Task:
    method: str
    arguments: tuple[Any, ...]
    # When this is a second attempt, to locate a fault or to learn whose it is.
    first_outcome: Outcome | None = None


class Supervisor(contextlib.AbstractContextManager["Supervisor"]):
    def __init__(self, subject: Subject, workers: Workers, progress: Progress) -> None:
        self._subject, self._workers, self._progress = subject, workers, progress
        self._idle: list[WorkerProcess] = []
        self._busy: dict[WorkerProcess, _Task] = {}
        self._waiting: deque[_Task] = deque()
        self._last_seconds, self._has_run_a_case = 0.0, False
        # The report's description of the run, once a worker has started.
        self.run: dict[str, Any] = {}
        self.losses = 0
        # Another, whose worker is attended to while this one waits, and what that has left for `finish`.
        self.beside: Supervisor | None = None
        self._ended: list[Outcome | CheckError] = []

    def __exit__(self, *_: object) -> None:
        for worker in [*self._busy, *self._idle[1:]]:
            worker.kill()
        for worker in self._busy:
            worker.close()
        for worker in self._idle:
            self._workers.release(worker)

    @property
    def can_afford_a_loss(self) -> bool:
        return self.losses < self._workers.affordable_losses

    def ask(self, method: str, *arguments: Any) -> Any:
        """Calls a method of worker/session.py."""
        ((_, answer),) = self._run([_Task(method, arguments)])
        return answer

    def check(self, recipe: Recipe, mode: str = "in_full", stand_ins: Tensors | None = None) -> Outcome:
        outcome: Outcome = self.ask("check", recipe, mode, stand_ins)
        return outcome

    def begin(self, recipe: Recipe, mode: str, stand_ins: Tensors | None) -> None:
        """A `check`, whose outcome `finish` gives."""
        self._waiting.append(_Task("check", (recipe, mode, stand_ins)))
        self._dispatch()

    def finish(self) -> Outcome:
        outcome: Outcome | CheckError = (
            self._ended.pop() if self._ended else next(self._run(self._waiting))[1]
        )
        if isinstance(outcome, CheckError):
            raise outcome
        return outcome

    def check_all(self, recipes: Iterable[Recipe]) -> Iterator[tuple[Recipe, Outcome]]:
        """In the order in which they end."""
        for task, outcome in self._run([_Task("check", (recipe, "in_full", None)) for recipe in recipes]):
            yield task.arguments[0], outcome

    def cancel(self, is_needless: Callable[[Recipe], bool]) -> None:
        """Starts no further case of that kind."""
        self._waiting = deque(
            own for own in self._waiting if own.first_outcome or not is_needless(own.arguments[0])
        )

    def _run(self, tasks: Iterable[_Task]) -> Iterator[tuple[_Task, Any]]:
        self._waiting = deque(tasks)
        while self._waiting or self._busy:
            self._dispatch()
            busy = [*self._busy, *(self.beside._busy if self.beside else ())]
            ready = connection.wait([end for own in busy for end in (own.link, own.output)], 0.05)
            if self.beside:
                self.beside._go_on(ready)
            yield from self._answers(ready)
            self._progress.show()

    def _answers(self, ready: list[Any]) -> Iterator[tuple[_Task, Any]]:
        for worker, task in list(self._busy.items()):
            if worker.output in ready:
                worker.read_output()
            for answer in self._attend(worker, task, worker.link in ready):
                yield task, answer

    def _go_on(self, ready: list[Any]) -> None:
        try:
            self._ended += [] if self._ended else [answer for _, answer in self._answers(ready)]
        except CheckError as error:
            self._ended.append(error)

    def _dispatch(self) -> None:
        while self._waiting:
            is_worth_another = len(self._waiting) * self._last_seconds > _WORTH_A_WORKER * len(self._busy)
            if (
                not self._idle
                and self._busy
                and not (len(self._busy) < self._workers.most and is_worth_another)
            ):
                return
            worker = self._idle.pop(0) if self._idle else self._workers.start()
            task = self._busy[worker] = self._waiting.popleft()
            with contextlib.suppress(ConnectionError):
                worker.link.tell(task.method, task.arguments)
            # The second gets ready while the first runs the example.
            if self._workers.most > 1 and task.method == "check" and not self._has_run_a_case:
                self._has_run_a_case = True
                self._idle.append(self._workers.start())

    def _attend(self, worker: WorkerProcess, task: _Task, has_news: bool) -> list[Any]:
        """Gives the task's answer, if it has one now."""
        if has_news:
            try:
                kind, contents = worker.link.listen()
            except (EOFError, OSError, pickle.UnpicklingError):
                # It may still be on its way out, and how it ends is the news.
                deadline = time.monotonic() + 1
                while not worker.has_ended() and time.monotonic() < deadline:
                    time.sleep(0.001)
                return self._lose(worker, task, "crash", worker.stop())
            return self._receive(worker, task, kind, contents)
        # The process itself is asked, since its helpers may keep its link open.
        if worker.has_ended() and not worker.link.poll():
            return self._lose(worker, task, "crash", worker.stop())
        seconds, may_compile, _ = worker.heartbeat()
        limit = self._subject.job.options.timeout * (_COMPILING if may_compile else 1)
        if seconds is None or seconds <= limit:
            return []
        worker.ask_for_stack()
        worker.stop()
        return self._lose(worker, task, "timeout", f"no answer within {limit:g} s")

    def _receive(self, worker: WorkerProcess, task: _Task, kind: str, contents: Any) -> list[Any]:
        if kind == "error":
            raise CheckError(contents)
        if kind == "wants_gpu":
            raise WantsGpuError
        if kind in ("record", "run_as_written"):
            answer = getattr(self._subject, kind)(*contents)
            with contextlib.suppress(ConnectionError):
                worker.link.tell("answer", answer)
            return []
        if kind == "ready":
            self.run = contents
            return []
        if not isinstance(contents, Outcome):
            self._idle.append(worker)
            del self._busy[worker]
            return [contents]
        return self._conclude(worker, task, contents)

    def _lose(self, worker: WorkerProcess, task: _Task, check: str, what: str) -> list[Any]:
        seconds, _, activity = worker.heartbeat()
        if task.method != "check" or not activity:
            log = worker.take_log()
            # The next task gets another.
            del self._busy[worker]
            worker.close()
            raise WorkerEndedError(f"the worker ended before it ran the kernel: {what}. {log}".strip())
        stack = worker.stack()
        message = f"{what}, {'after' if seconds is None else 'during'} {activity}"
        kind = Kind.FAULT
        lacks_threads = isinstance(self._workers, Forks) and threading.active_count() > 1
        if check == "timeout" and lacks_threads and stack and stack[0][0].endswith("/threading.py"):
            kind = Kind.OBSTACLE
            message += ". It waits for a thread, and the worker is a fork that has none of this process's"
        recipe = task.arguments[0]
        result = {"id": recipe.id, "op": recipe.op, "status": "fail", "seconds": seconds or 0}
        result["checks"] = [{"name": check, "status": "fail", "message": message}]
        problem = Problem(kind, message, tuple(place for place in stack if is_users(place[0])))
        aftermath = "faulted" if seconds is not None or check == "timeout" else "faulted_between_runs"
        return self._conclude(worker, task, Outcome(result, aftermath=aftermath, problem=problem))

    def _conclude(self, worker: WorkerProcess, task: _Task, outcome: Outcome) -> list[Any]:
        recipe, _, stand_ins = task.arguments
        log = worker.take_log()
        if outcome.result is not None:
            self._last_seconds = outcome.result["seconds"]
            if log and outcome.failed_checks:
                outcome.result["log"] = log
        del self._busy[worker]
        if outcome.aftermath == "usable":
            self._idle.append(worker)
        else:
            worker.close()
            self.losses += 1
        if (first := task.first_outcome) is None:
            if outcome.aftermath == "faulted_somewhere":
                self._waiting.appendleft(_Task("check", (recipe, "locating", stand_ins), outcome))
            elif outcome.aftermath == "faulted_between_runs":
                self._waiting.appendleft(_Task("check", (recipe, "first_run_only", {}), outcome))
            else:
                return [outcome]
            return []
        if first.aftermath != "faulted_between_runs":
            # A fault that does not come again was still a fault.
            return [outcome if outcome.failed_checks else first]
        if outcome.aftermath != "usable":
            cause = outcome.failed_checks[-1]["message"]
            raise CheckError(f"the harness failed on {recipe.id}, with no call of the kernel: {cause}")
        return [first]
