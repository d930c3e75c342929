"""With a GPU, a fork of the trial also runs the solution on the interpreter, which sees what a GPU hides."""

from __future__ import annotations

import multiprocessing
import os
from collections.abc import Callable
from multiprocessing.connection import Connection

from conformance.errors import CheckError
from conformance.judge.hearing import Hearing, NotCompiledError
from conformance.judge.verdict import Fault

# Given what waits for the solution's build, it finds a fault.
Search = Callable[[Callable[[], object]], Fault | None]


class SecondOpinion:
    """It must be made before the trial uses CUDA."""

    def __init__(self, hearing: Hearing, search: Search) -> None:
        self._hearing = hearing
        self._link, far = multiprocessing.Pipe()
        with far:
            if os.fork() == 0:
                try:
                    self._work(far, search)
                finally:
                    os._exit(0)
        hearing.on_first_load = lambda: self._link.send(None)

    def _work(self, link: Connection, search: Search) -> None:
        self._hearing.tell = lambda _: None
        self._hearing.start_workers("ptx")
        try:
            link.send(search(link.recv))
        except (CheckError, NotCompiledError) as error:
            link.send(str(error))

    def fault(self) -> Fault | None:
        """Raises CheckError."""
        try:
            answer: Fault | str | None = self._link.recv()
        except (EOFError, OSError):
            raise CheckError("the search for races has crashed") from None
        if not isinstance(answer, str):
            return answer
        self._hearing.leave_out("races", answer)
        return None
