"""Tells a fault so that whoever wrote the solution, a model or a person, can mend it."""

from __future__ import annotations

import linecache
import re
from collections.abc import Iterable
from pathlib import Path

from conformance.worker.sources import Place

_MOST_LINES = 3
_ADVICE = {
    "guard_pages": "test each index against the size of its tensor",
    "canaries": "test each index against the size of its tensor",
    "race": "order the two accesses with a barrier, or use an atomic",
    "unwritten": "write each element before it is read",
    "inputs_unchanged": "write the result to a new tensor",
    "launch": "",
}


def _quoted(text: str, places: Iterable[Place], folder: Path) -> list[str]:
    """The lines that the text names are those of generated files, which the author has never seen."""
    named = re.findall(r"([\w.-]+\.(?:py|cu|cuh|cpp|h))[:(](\d+)", text)
    found = [(str(file), int(line)) for name, line in named for file in folder.rglob(name)]
    own = [(file, line) for file, line in dict.fromkeys([*found, *places]) if file.startswith(str(folder))]
    return [f"{Path(file).name}:{line}: {linecache.getline(file, line).strip()}" for file, line in own]


def told(check: str, text: str, folder: Path, places: Iterable[Place] = (), more: Iterable[str] = ()) -> str:
    lines = [re.sub(rf"{re.escape(str(folder))}/(extensions/\w+/)?", "", text), *more]
    lines += _quoted(text, places, folder)[:_MOST_LINES]
    lines += [f"next: {_ADVICE[check]}"] if _ADVICE.get(check) else []
    return "\n  ".join(lines)
