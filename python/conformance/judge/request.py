"""What is to be judged, and how."""

from __future__ import annotations

import dataclasses
import hashlib
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from conformance.errors import CheckError
from conformance.judge.verdict import LEVELS
from conformance.values import allowances

BACKENDS = ("auto", "cuda", "ptx")


def text_in(path: Path) -> str:
    """Raises CheckError."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise CheckError(f"{path} cannot be read: {error}") from None


def digest_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class Source:
    text: str
    # For messages.
    name: str
    path: Path | None = None

    @classmethod
    def of(cls, given: str | os.PathLike[str], role: str) -> Source:
        if isinstance(given, str):
            return cls(given.removeprefix("\ufeff"), f"the {role}")
        if not isinstance(given, os.PathLike):
            raise CheckError(f"the {role} is a {type(given).__name__}, and must be source text or a path")
        return cls(text_in(Path(given)), os.fspath(given), Path(given).absolute())

    @property
    def is_json(self) -> bool:
        return self.text.lstrip().startswith("{")


@dataclass(frozen=True)
class Settings:
    levels: tuple[int, ...] = (1, 2, 3)
    backend: str = "auto"
    allow: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    seconds: float = 600
    # None for half of the machine's.
    gibibytes: float | None = None
    seed: int = 0
    workloads: Path | None = None
    builds: Path | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Settings:
        """Raises CheckError."""

        def require(name: str, holds: bool, wanted: str) -> None:
            if not holds:
                raise CheckError(f"{name} is {given[name]!r}, and takes {wanted}")

        def is_positive(value: Any) -> bool:
            return isinstance(value, int | float) and 0 < value < math.inf

        own = {field.name: given[field.name] for field in dataclasses.fields(cls)}
        for name in ("levels", "allow", "keep"):
            own[name] = (own[name],) if isinstance(own[name], str | int) else tuple(own[name])
        for name in ("workloads", "builds"):
            own[name] = own[name] and Path(own[name]).absolute()
        require("levels", {2} <= set(own["levels"]) <= LEVELS.keys(), "2, with any of 1, 3 and 4")
        require("backend", own["backend"] in BACKENDS, ", ".join(BACKENDS))
        require("allow", set(own["allow"]) <= set(allowances.ALL), f"some of {', '.join(allowances.ALL)}")
        require("seconds", is_positive(own["seconds"]), "a positive number")
        require("gibibytes", own["gibibytes"] is None or is_positive(own["gibibytes"]), "a positive number")
        require("seed", isinstance(own["seed"], int) and 0 <= own["seed"] < 2**64, "0 to 2^64 - 1")
        return cls(**own)

    @property
    def most_bytes(self) -> int:
        machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return int(self.gibibytes * 2**30) if self.gibibytes else machine // 2


@dataclass(frozen=True)
class Request:
    task: Source
    solution: Source
    settings: Settings

    def file_of_workloads(self) -> Path | None:
        """Beside the definition, as SOL-ExecBench has it, or in FlashInfer-Bench's folder of workloads."""
        if self.settings.workloads or not (self.task.is_json and self.task.path):
            return self.settings.workloads
        folders, name = self.task.path.parents[:3], f"{self.task.path.stem}.jsonl"
        files = [file for own in folders for file in own.glob("workloads/**/*.jsonl") if file.name == name]
        return next(filter(Path.is_file, [folders[0] / "workload.jsonl", *files]), None)
