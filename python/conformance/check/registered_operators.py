"""Operators under torch.ops exist only where the code that registers them has run, which no pickle tells."""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import torch


def path_under_ops(item: Any) -> str | None:
    """Such as aten.add.Tensor, for an operator, its overload or its namespace."""
    if isinstance(item, torch.library.CustomOpDef):
        return str(item._opoverload)
    if isinstance(item, torch._ops._OpNamespace):
        return str(item.name)
    return str(item) if isinstance(item, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)) else None


def _is_registered(namespace: str, name: str) -> bool:
    return hasattr(getattr(torch.ops, namespace), name)


def _operators_named_by(names: Collection[str]) -> list[tuple[str, str]]:
    if "ops" not in names:
        return []
    known = {tuple(op.partition(".")[0].split("::")) for op in torch._C._dispatch_get_all_op_names()}
    return sorted((space, op) for space, op in known if space in names and op in names)


@dataclass(frozen=True)
class RegisteredOperators:
    """Those that some code names, and what the sender had loaded."""

    wanted: list[tuple[str, str]]
    libraries: list[str]
    modules: list[str]

    @classmethod
    def among(cls, names: Collection[str], own_modules: list[str]) -> RegisteredOperators:
        wanted = _operators_named_by(names)
        if not wanted:
            return cls([], [], [])
        # The latest of the user's own most likely imports all that the kernel needs.
        modules = [name for name in [*reversed(own_modules), *reversed(sys.modules)] if "__main" not in name]
        return cls(wanted, sorted(torch.ops.loaded_libraries), modules)

    def register(self) -> None:
        """Loads no more than it takes."""
        if self._missing():
            for library in self.libraries:
                torch.ops.load_library(library)
        for module in self.modules:
            if not self._missing():
                return
            # Not all that a process holds can be imported by name.
            with contextlib.suppress(Exception):
                importlib.import_module(module)
        if missing := self._missing():
            raise LookupError(
                f"no module registers {missing[0]} when it is imported. "
                "Register it at the top of a module, not in a function or the main script"
            )

    def _missing(self) -> list[str]:
        return [f"torch.ops.{space}.{op}" for space, op in self.wanted if not _is_registered(space, op)]
