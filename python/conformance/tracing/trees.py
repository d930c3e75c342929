"""Finds the tensors in arguments and results: in sequences, mappings, dataclasses and other plain objects."""

from __future__ import annotations

import copy
import dataclasses
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

_SEQUENCES = (list, tuple, deque)


class Leaf:
    """Stands for a tensor."""


def parts_of(node: Any) -> dict[Any, Any] | None:
    """By key, index or attribute. None for what holds nothing."""
    if isinstance(node, Mapping):
        return dict(node)
    if isinstance(node, _SEQUENCES):
        return dict(enumerate(node))
    if isinstance(node, torch.Tensor | Leaf | ModuleType) or callable(node):
        return None
    if dataclasses.is_dataclass(node):
        fields = {own.name: getattr(node, own.name, None) for own in dataclasses.fields(node)}
        return fields | getattr(node, "__dict__", {})
    # A logger or a thread would lead to much of the process.
    is_pythons = type(node).__module__.partition(".")[0] in sys.stdlib_module_names
    is_plain = isinstance(node, SimpleNamespace) or (hasattr(node, "__dict__") and not is_pythons)
    return dict(vars(node)) if is_plain else None


def _with_parts(node: Any, parts: dict[Any, Any]) -> Any:
    kind: Any = type(node)
    if isinstance(node, _SEQUENCES):
        return kind(*parts.values()) if hasattr(node, "_make") else kind(parts.values())
    if isinstance(node, Mapping) and not isinstance(node, dict):
        return kind(parts)
    rebuilt = copy.copy(node)
    for key, part in parts.items():
        if isinstance(rebuilt, dict):
            rebuilt[key] = part
        else:
            object.__setattr__(rebuilt, key, part)
    return rebuilt


def map_tensors(function: Callable[[Any], Any], node: Any, within: tuple[int, ...] = ()) -> Any:
    """Replaces each tensor or Leaf. What holds none stays the same object."""
    if isinstance(node, torch.Tensor | Leaf):
        return function(node)
    if id(node) in within or not (parts := parts_of(node)):
        return node
    mapped = {key: map_tensors(function, part, (*within, id(node))) for key, part in parts.items()}
    return node if all(mapped[key] is part for key, part in parts.items()) else _with_parts(node, mapped)


def paired(pattern: Any, node: Any) -> Iterator[tuple[Any, Any]]:
    """Each Leaf of `pattern` with what `node`, which was made from it, now has in its place."""
    if isinstance(pattern, Leaf):
        yield pattern, node
    elif pattern is not node:
        parts = parts_of(node) or {}
        for key, part in (parts_of(pattern) or {}).items():
            if key in parts:
                yield from paired(part, parts[key])


def settings_in(node: Any, path: str, within: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Each number, flag and None by its path, such as betas.0."""
    if node is None or type(node) in (bool, int, float):
        yield path, node
    elif id(node) not in within:
        for key, part in (parts_of(node) or {}).items():
            yield from settings_in(part, f"{path}.{key}", (*within, id(node)))


def with_values(node: Any, path: str, values: Mapping[str, Any]) -> Any:
    """With those that are given for their paths. What holds none stays the same object."""
    if path in values:
        # A case file has a number for a flag.
        return bool(values[path]) if type(node) is bool else values[path]
    if (
        not any(own.startswith(f"{path}.") for own in values)
        or isinstance(node, Leaf)
        or not (parts := parts_of(node))
    ):
        return node
    return _with_parts(node, {key: with_values(part, f"{path}.{key}", values) for key, part in parts.items()})
