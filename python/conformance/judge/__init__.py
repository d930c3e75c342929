"""`conformance.judge`, in the caller's process. docs/internals/judge.md follows one verdict."""

from __future__ import annotations

import os
from collections.abc import Collection

from conformance.judge.client import ask
from conformance.judge.request import Request, Settings, Source
from conformance.judge.verdict import Verdict


def judge(
    task_source: str | os.PathLike[str],
    solution_source: str | os.PathLike[str],
    *,
    levels: Collection[int] = Settings.levels,
    backend: str = Settings.backend,
    allow: Collection[str] = (),
    keep: Collection[str] = (),
    seconds: float = Settings.seconds,
    gibibytes: float | None = None,
    seed: int = 0,
    workloads: str | os.PathLike[str] | None = None,
    builds: str | os.PathLike[str] | None = None,
) -> Verdict:
    """A string is source text, and a path names a file. docs/how-to/judge.md has the options.

    Raises CheckError for a bad option or a file that cannot be read.
    """
    settings = Settings.of(locals())
    return ask(Request(Source.of(task_source, "task"), Source.of(solution_source, "solution"), settings))
