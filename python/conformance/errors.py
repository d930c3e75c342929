"""What `check` raises and warns of."""

from pathlib import Path
from typing import Any


class Failure(AssertionError):
    """The kernel is wrong. `report` is the JSON report, and `folder` holds what reproduces it."""

    report: dict[str, Any]
    folder: Path


class CheckError(Exception):
    """The check could not be done, which says nothing of the kernel."""


class WorkerEndedError(CheckError):
    """A worker has crashed or been killed outside any case."""


class CheckWarning(UserWarning):
    """The kernel passed, but less was checked than one would expect."""
