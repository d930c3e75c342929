"""The options of `check`."""

from __future__ import annotations

import dataclasses
import math
import numbers
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from conformance.errors import CheckError
from conformance.tracing.axes import NamedAxes
from conformance.values import allowances
from conformance.virtual_gpu.interpreter import ARCHITECTURE_VARIABLE, ARCHITECTURES, is_emulated

_BACKENDS = ("auto", "cuda", "ptx", "cpu")


def _is_range(ends: Any) -> bool:
    are_numbers = isinstance(ends, tuple | list) and all(isinstance(own, numbers.Real) for own in ends)
    return are_numbers and len(ends) == 2 and ends[0] <= ends[1]


@dataclass(frozen=True)
class Options:
    precision: str
    allow: frozenset[str]
    non_finite: bool
    # The reason for each check whose failures do not count.
    waive: dict[str, str]
    # None to infer them.
    axes: NamedAxes | None
    strides: bool
    keep: tuple[str, ...]
    ranges: dict[str, tuple[float, float]]
    huge: bool
    overwrites: tuple[str, ...]
    # None if the kernel's result has a gradient, and None for all but its gradients.
    backward: bool | None
    deterministic: bool | None
    graphs: bool
    alignment: int
    backend: str
    # The GPU that the interpreter poses as. None for that of the code.
    arch: str | None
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
        require("arch", own["arch"] in (None, *ARCHITECTURES), ", ".join(ARCHITECTURES))
        require("arch", own["arch"] is None or own["backend"] != "cpu", 'only None with backend="cpu"')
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
        ranges = own["ranges"] or {}
        require(
            "ranges",
            isinstance(ranges, Mapping) and all(map(_is_range, ranges.values())),
            'the least and the most value of each input, such as {"w": (-8, 7)}',
        )
        own |= {"ranges": {name: (ends[0], ends[1]) for name, ends in ranges.items()}}
        own |= {
            name: None if own[name] is None else bool(own[name]) for name in ("backward", "deterministic")
        }
        own |= {"allow": frozenset(own["allow"]), "waive": dict(waive)}
        own |= {name: bool(own[name]) for name in ("non_finite", "strides", "huge", "graphs", "shrink")}
        own |= {
            "axes": None if own["axes"] is None else dict(own["axes"]),
            "cases": tuple(map(os.path.abspath, own["cases"])),
        }
        own |= {"alignment": int(own["alignment"]), "seed": int(seed), "timeout": min(float(timeout), 1e6)}
        return cls(**own)

    def fitted_to(self, gpu: torch.device) -> Options:
        """With the backend and the architecture that this machine leaves. Raises CheckError."""
        if self.backend == "cpu":
            return self
        if is_emulated():
            return dataclasses.replace(
                self, backend="ptx", arch=self.arch or os.environ.get(ARCHITECTURE_VARIABLE)
            )
        if self.backend == "cuda" and gpu.type != "cuda":
            raise CheckError('PyTorch finds no usable CUDA device; backend="ptx" needs none')
        if self.backend == "ptx" or gpu.type != "cuda":
            return dataclasses.replace(self, backend="ptx") if self.arch else self
        own = "sm_{}{}".format(*torch.cuda.get_device_capability(gpu))
        if self.arch in (None, own):
            # Races are then looked for in the code that has run on it.
            return dataclasses.replace(self, arch=own if own in ARCHITECTURES else None)
        if self.backend == "cuda":
            raise CheckError(f'arch is "{self.arch}", and the GPU is of {own}; backend="ptx" can pose as any')
        return dataclasses.replace(self, backend="ptx")
