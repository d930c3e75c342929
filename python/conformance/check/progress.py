"""Shows on a terminal how far a long check has come."""

from __future__ import annotations

import contextlib
import os
import time

# The pytest plugin puts the terminal here, since pytest takes standard error away.
terminal = 2

_QUIET_SECONDS = 2
_REFRESH_SECONDS = 0.2
# Saves the cursor's place, and goes back there, so that the rest of the line stays as it is.
_SAVE, _RESTORE, _ERASE = "\x1b7", "\x1b8", "\x1b[K"
_NO_WRAP, _WRAP = "\x1b[?7l", "\x1b[?7h"


class Progress(contextlib.AbstractContextManager["Progress"]):
    def __init__(self) -> None:
        self.text = "starting"
        self._started = time.monotonic()
        self._due = self._started + _QUIET_SECONDS
        self._is_shown = False

    def show(self) -> None:
        if (now := time.monotonic()) < self._due:
            return
        self._due = now + _REFRESH_SECONDS
        if os.isatty(terminal) and os.environ.get("TERM") != "dumb":
            self._is_shown = True
            text = f" conformance: {self.text}, {now - self._started:.0f} s"
            self._write(f"{_SAVE}{_NO_WRAP}{_ERASE}{text}{_WRAP}{_RESTORE}")

    def __exit__(self, *_: object) -> None:
        if self._is_shown:
            self._write(_ERASE)

    @staticmethod
    def _write(text: str) -> None:
        with contextlib.suppress(OSError):
            os.write(terminal, text.encode(errors="replace"))
