"""Pairs each solution in a folder with its task."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from pathlib import Path

from conformance.errors import CheckError
from conformance.judge.request import text_in

# As KernelBench names the files of a run.
_OF_A_RUN = re.compile(r"level_(\d+)_problem_(\d+)_")


def _files_in(folder: Path) -> list[Path]:
    files = [own for own in folder.rglob("*") if own.suffix in (".py", ".json") and own.is_file()]
    return sorted(own for own in files if not any(part[0] in "._" for part in own.relative_to(folder).parts))


def _field(file: Path, name: str, beside: str) -> str | None:
    """None if the file is JSON of another kind."""
    try:
        contents = json.loads(text_in(file))
    except (CheckError, ValueError):
        return ""
    return str(contents.get(name, "")) if isinstance(contents, dict) and beside in contents else None


def _names_of_task(file: Path) -> list[str]:
    if file.suffix == ".json":
        return [own] if (own := _field(file, "name", beside="reference")) else []
    level, number = re.fullmatch(r"level(\d+)", file.parent.name), re.match(r"(\d+)_", file.name)
    return [file.stem, *([f"{level[1]}/{number[1]}"] if level and number else [])]


def _names_wanted_by(file: Path) -> list[str] | None:
    if file.suffix == ".json":
        return None if (own := _field(file, "definition", beside="spec")) is None else [own, file.parent.name]
    run = _OF_A_RUN.match(file.name)
    return [f"{run[1]}/{run[2]}"] if run else [file.stem, file.parent.name]


def pairs_in(tasks: Path, solutions: Path) -> dict[Path, Path | str]:
    """For each solution its task, or else why it has none. Raises CheckError."""
    for own in (tasks, solutions):
        if not own.exists():
            raise CheckError(f"{own} does not exist")
    named = defaultdict[str, list[Path]](list)
    for file in _files_in(tasks) if tasks.is_dir() else ():
        for name in _names_of_task(file):
            named[name].append(file)
    pairs: dict[Path, Path | str] = {}
    for file in _files_in(solutions) if solutions.is_dir() else [solutions]:
        names = _names_wanted_by(file)
        if solutions.is_dir() and (names is None or file.samefile(tasks)):
            continue
        found = next((named[own] for own in names or () if named[own]), []) if tasks.is_dir() else [tasks]
        lack = (
            f"{' and '.join(map(str, found))} both fit it" if found else f"{tasks} has no task that fits it"
        )
        pairs[file] = found[0] if len(found) == 1 else lack
    if not pairs:
        raise CheckError(f"{solutions} holds no solution")
    return pairs
