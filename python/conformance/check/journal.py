"""The checks of a pytest run, in one file that each of its processes appends to."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import re
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# The journal's path, and the stem of the run's reports. Workers of pytest-xdist inherit them.
PATH_VARIABLE, STEM_VARIABLE = "CONFORMANCE_JOURNAL", "CONFORMANCE_REPORT_STEM"


def current_test() -> str:
    return re.sub(r" \(\w+\)$", "", os.environ.get("PYTEST_CURRENT_TEST", ""))


class Entry:
    """One check. It is recorded when it starts too, in case its process does not live to see it end."""

    def __init__(self) -> None:
        self._key, self._test = uuid.uuid4().hex, current_test() or "collection"

    def record(self, report: dict[str, Any]) -> None:
        if not (path := os.environ.get(PATH_VARIABLE)):
            return
        # A process may outlive the run that started it.
        with contextlib.suppress(FileNotFoundError), open(path, "a") as journal:
            fcntl.flock(journal, fcntl.LOCK_EX)
            if os.fstat(journal.fileno()).st_size == 0:
                _withdraw_older_reports()
            journal.write(json.dumps([self._key, self._test, report]) + "\n")


def _withdraw_older_reports() -> None:
    """They must not stand in for a run that is killed."""
    for suffix in (".json", ".html"):
        with contextlib.suppress(OSError):
            Path(os.environ[STEM_VARIABLE] + suffix).unlink()


def read(lines: Iterable[bytes]) -> list[tuple[str, dict[str, Any]]]:
    """Each check's test and last report, in the order of their starts."""
    checks = {}
    for line in lines:
        # A killed process may have left half a line, after the whole one of its start.
        with contextlib.suppress(ValueError):
            key, test, report = json.loads(line)
            checks[key] = (test, report)
    return list(checks.values())
