"""Notices that a solution has replaced a function by which results are compared, waited for or timed."""

from __future__ import annotations

import sys
import time
from types import FunctionType, ModuleType
from typing import Any

import torch

from conformance.worker.sources import is_installed

_ABSENT = object()


def _owners() -> list[Any]:
    own = [module for name, module in list(sys.modules.items()) if name.startswith("conformance.")]
    classes = [
        item for module in own for item in vars(module).values() if isinstance(item, type)
        if item.__module__ == module.__name__
    ]  # fmt: skip
    of_pytorch = [torch, torch.Tensor, torch.testing, torch.nn.functional, torch.nn.Module]
    return [*of_pytorch, torch.cuda, torch.cuda.Event, torch.cuda.Stream, time, *own, *classes]


def _is_a_librarys_wrapper(name: str, item: Any) -> bool:
    """As torch.compile puts round some of PyTorch's own functions."""
    if not isinstance(item, FunctionType) or not is_installed(item.__code__.co_filename):
        return False
    return item.__name__ == name or (name.startswith("__") and "<locals>" in item.__qualname__)


class Patches:
    def __init__(self) -> None:
        self._before = [(owner, dict(vars(owner))) for owner in _owners()]

    def found(self) -> list[str]:
        """Since this was made."""
        names = []
        for owner, before in self._before:
            bases = () if isinstance(owner, ModuleType) else owner.__mro__[1:]
            for name, item in list(vars(owner).items()):
                usual = before.get(name, _ABSENT)
                if item is usual or _is_a_librarys_wrapper(name, item):
                    continue
                if callable(usual) or isinstance(usual, property) or any(name in vars(own) for own in bases):
                    names.append(f"{owner.__name__}.{name}")
        return names
