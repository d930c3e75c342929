"""The options of `check`."""

from __future__ import annotations

import dataclasses
import math
import numbers
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from conformance.errors import CheckError
from conformance.tracing.axes import NamedAxes
from conformance.values import allowances

_BACKENDS = ("auto", "cuda", "ptx", "cpu")


@dataclass(frozen=True)
class Options:
    precision: str
    allow: frozenset[str]
    non_finite: bool
    # The reason for each check whose failures do not count.
    waive: dict[str, str]
    axes: NamedAxes
    keep: tuple[str, ...]
    overwrites: tuple[str, ...]
    backward: bool
    deterministic: bool
    graphs: bool
    alignment: int
    backend: str
    cases: tuple[str, ...]
    shrink: bool
    seed: int
    timeout: float

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Options:
        """Raises CheckError."""

        def require(name: str, holds: bool, wanted: str) -> None:
            if not holds:
                raise CheckError(f"{name} is {given[name]!r}, and takes {wanted}")

        own = {field.name: given[field.name] for field in dataclasses.fields(cls)}
        grades, seed, timeout = allowances.grades(), own["seed"], own["timeout"]
        require("backend", own["backend"] in _BACKENDS, ", ".join(_BACKENDS))
        require("precision", own["precision"] in grades, f"a grade: {', '.join(grades)}")
        require("axes", isinstance(own["axes"], Mapping | None), "a dict of the axes' names for each tensor")
        require(
            "alignment",
            own["alignment"] in (0, *(1 << bits for bits in range(9))),
            "a power of two up to 256",
        )
        require(
            "seed",
            isinstance(seed, numbers.Integral) and 0 <= int(seed) < 2**64,
            "a whole number from 0 to 2^64 - 1",
        )
        require(
            "timeout",
            isinstance(timeout, numbers.Real) and 0 < float(timeout) < math.inf,
            "a positive number of seconds",
        )
        for name in ("keep", "overwrites", "cases", "allow"):
            own[name] = (own[name],) if isinstance(own[name], str | os.PathLike) else tuple(own[name] or ())
        require(
            "allow",
            all(name in allowances.ALL for name in own["allow"]),
            f"some of {', '.join(allowances.ALL)}",
        )
        waive = own["waive"] or {}
        has_reasons = isinstance(waive, Mapping) and all(
            isinstance(why, str) and why.strip() for why in waive.values()
        )
        require(
            "waive", has_reasons, 'a reason for each check, such as {"race": "all threads store one value"}'
        )
        own |= {"allow": frozenset(own["allow"]), "waive": dict(waive)}
        own |= {
            name: bool(own[name]) for name in ("non_finite", "backward", "deterministic", "graphs", "shrink")
        }
        own |= {"axes": dict(own["axes"] or {}), "cases": tuple(map(os.path.abspath, own["cases"]))}
        own |= {"alignment": int(own["alignment"]), "seed": int(seed), "timeout": min(float(timeout), 1e6)}
        return cls(**own)
