"""What a kernel depends on though it does not hold it: settings of the process, and patched attributes."""

from __future__ import annotations

import contextlib
import functools
import importlib
import operator
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any
from unittest import mock

import torch

from conformance.check.reach import Reach

# Under torch.backends. Not every version has each, and some cannot be read once another has been set.
_FLAGS = (
    *(
        "cuda.matmul.allow_tf32",
        "cudnn.allow_tf32",
        "cuda.matmul.fp32_precision",
        "cudnn.conv.fp32_precision",
    ),
    *(f"cuda.matmul.allow_{kind}_reduced_precision_reduction" for kind in ("fp16", "bf16")),
    *("cuda.matmul.allow_fp16_accumulation", "cudnn.enabled", "cudnn.benchmark", "cudnn.deterministic"),
)
_SWITCHES: dict[str, tuple[Callable[[], Any], Callable[[Any], object]]] = {
    "dtype": (torch.get_default_dtype, torch.set_default_dtype),
    "fast attention layers": (
        torch.backends.mha.get_fastpath_enabled,
        torch.backends.mha.set_fastpath_enabled,
    ),
    "deterministic": (
        lambda: (
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
        ),
        lambda value: torch.use_deterministic_algorithms(value[0], warn_only=value[1]),
    ),
    **{
        kind: (
            getattr(torch.backends.cuda, f"{kind}_sdp_enabled"),
            getattr(torch.backends.cuda, f"enable_{kind}_sdp"),
        )
        for kind in ("flash", "mem_efficient", "math", "cudnn")
    },
    **{
        flag: (
            functools.partial(operator.attrgetter(flag), torch.backends),
            lambda value, flag=flag: setattr(
                operator.attrgetter(flag.rpartition(".")[0])(torch.backends), flag.rpartition(".")[2], value
            ),
        )
        for flag in _FLAGS
    },
}

# An owner, or the name of a module; an attribute; its value.
Patch = tuple[Any, str, Any]


def _read(name: str) -> Any:
    try:
        return _SWITCHES[name][0]()
    except (AttributeError, RuntimeError):
        return None


@dataclass(frozen=True)
class Settings:
    search_path: list[str]
    folder: str
    environment: dict[str, str]
    switches: dict[str, Any]

    def apply(self, during_check: contextlib.ExitStack) -> None:
        sys.path[:] = self.search_path
        importlib.invalidate_caches()
        os.chdir(self.folder)
        # The worker has been given its GPU by this one.
        for name in (os.environ.keys() | self.environment.keys()) - {"CUDA_VISIBLE_DEVICES"}:
            if name not in self.environment:
                del os.environ[name]
            elif os.environ.get(name) != self.environment[name]:
                os.environ[name] = self.environment[name]
        for name, value in self.switches.items():
            if value is not None and (own := _read(name)) != value:
                _SWITCHES[name][1](value)
                if own is not None:
                    during_check.callback(_SWITCHES[name][1], own)


def environment() -> dict[str, str]:
    """For a worker. Under conformance-emulate too, what it finds is the check's to tell."""
    return {name: own for name, own in os.environ.items() if not name.startswith("CONFORMANCE_EMULATE_")}


def of_this_process() -> Settings:
    return Settings(list(sys.path), os.getcwd(), environment(), {name: _read(name) for name in _SWITCHES})


def patches_for(reach: Reach) -> list[Patch]:
    """Each module's name is marked with whether the kernel is sure to import it."""
    return [
        (
            (owner.__name__, owner.__name__ in reach.imported) if isinstance(owner, ModuleType) else owner,
            name,
            value,
        )
        for owner, name, value in reach.settings
    ]


def apply_patches(patches: list[Patch], during_check: contextlib.ExitStack) -> None:
    for owner, name, value in patches:
        if isinstance(owner, tuple):
            # One that the worker lacks has come by value.
            module, is_imported = owner
            owner = importlib.import_module(module) if is_imported else sys.modules.get(module)
        if owner is not None and vars(owner).get(name, mock.DEFAULT) != value:
            during_check.enter_context(mock.patch.object(owner, name, value, create=True))
