"""What a Python implementation consists of, and how one is read from a user's file."""

from __future__ import annotations

import difflib
import importlib.machinery
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from conformance.worker import abi
from conformance.worker.sources import USER_MODULE
from conformance.worker.tensor import Tensor

Tensors = dict[str, Tensor]
Function = Callable[[Tensors, Tensors, dict[str, Any]], object]

FILE_VARIABLE = "CONFORMANCE_IMPLEMENTATION_FILE"
_LIBRARIES = ("torch", "numpy", "triton", "cupy", "jax", "scipy")
# Helpers often have these names and three parameters, such as layer_norm(x, weight, bias).
_HELPERS = ("softmax", "layer_norm", "add_rms_norm", "silu_and_mul", "quantize_fp8")


class UnusableError(Exception):
    """The implementation cannot be loaded, for a reason that needs no traceback."""


@dataclass
class Operator:
    run: Function
    dtypes: int = (1 << len(abi.DTYPES)) - 1
    alignment: int = 0
    promises: int = 0
    workspace: int | Function = 0
    grade: str | None = None
    features: str = ""
    guards_allocations: bool = False


@dataclass
class Implementation:
    device: str
    operators: dict[str, Operator]
    version: str
    # Its result says what the optimiser changed.
    programs: Function | None = None
    # By operator that it lacks: what may have been meant for it.
    hints: dict[str, str] = field(default_factory=dict)


def _bits(constant: str, names: Any, known: tuple[str, ...]) -> int:
    bits = 0
    for name in [names] if isinstance(names, str) else names:
        plain = str(name).lower().removeprefix("torch.")
        if plain not in known:
            raise UnusableError(f"{constant} has {name!r}, and takes {', '.join(known)}")
        bits |= 1 << known.index(plain)
    return bits


def _is_own_function(value: Any) -> bool:
    return callable(value) and str(getattr(value, "__module__", "")).split(".")[0] not in (
        *_LIBRARIES,
        "math",
        "_operator",
    )


def _is_operator(name: str, function: Any) -> bool:
    """Not a helper or a library's function that happens to have an operator's name."""
    if not _is_own_function(function):
        return False
    try:
        signature = inspect.signature(function)
        signature.bind({}, {}, {})
    except (TypeError, ValueError):
        return False
    return name not in _HELPERS or list(signature.parameters)[:2] == ["inputs", "outputs"]


def _hints(module: ModuleType, operator_ids: list[str]) -> dict[str, str]:
    hints = {}
    for name, value in vars(module).items():
        if name in operator_ids and _is_own_function(value) and not _is_operator(name, value):
            hints[name] = f"its function {name} does not take (inputs, outputs, attrs)"
        elif name not in operator_ids and _is_operator(name, value):
            for meant in difflib.get_close_matches(name.lower(), operator_ids, 1, 0.65):
                hints.setdefault(meant, f"it has a function {name}; is that misspelt?")
    return hints


def _read_operator(module: ModuleType, name: str) -> Operator:
    def constant(key: str, default: object) -> Any:
        value = getattr(module, key, default)
        return value.get(name, default) if isinstance(value, dict) else value

    alignment, workspace = constant("ALIGNMENT", 0), constant("WORKSPACE", 0)
    if not isinstance(alignment, int) or not 0 <= alignment <= 256:
        raise UnusableError(f"ALIGNMENT is {alignment!r}, not a power of two up to 256")
    if not callable(workspace) and not (isinstance(workspace, int) and workspace >= 0):
        raise UnusableError(f"WORKSPACE is {workspace!r}, neither a number of bytes nor a function")
    dtypes = _bits("DTYPES", constant("DTYPES", abi.DTYPES), abi.DTYPES)
    promises = _bits("PROMISES", constant("PROMISES", ()), abi.PROMISES)
    grade = constant("GRADE", None)
    features = constant("FEATURES", ())
    return Operator(
        getattr(module, name),
        dtypes,
        alignment,
        promises,
        workspace,
        None if grade is None else str(grade),
        features if isinstance(features, str) else " ".join(map(str, features)),
        bool(constant("GUARD_ALLOCATIONS", True)),
    )


def import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise UnusableError("there is no such file")
    name = USER_MODULE
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, loader, origin=str(path)))
    module.__file__ = str(path)
    sys.modules[name] = module
    # As if it were run as a script, and never from a stale cache.
    sys.path.insert(0, str(path.parent))
    sys.argv = [str(path)]
    os.environ[FILE_VARIABLE] = str(path)
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), module.__dict__)
    return module


def load_file(path: Path, operator_ids: list[str]) -> Implementation:
    module = import_file(path.absolute())
    device = getattr(module, "DEVICE", None)
    if device not in abi.TARGETS:
        raise UnusableError(f'DEVICE must be "cuda" or "cpu", not {device!r}')
    for key in ("ALIGNMENT", "DTYPES", "PROMISES", "WORKSPACE", "GRADE", "FEATURES", "GUARD_ALLOCATIONS"):
        by_operator = getattr(module, key, None)
        if isinstance(by_operator, dict) and (unknown := set(by_operator) - set(operator_ids)):
            raise UnusableError(f"{key} names {min(map(repr, unknown))}, which is no operator")
    names = [name for name in operator_ids if _is_operator(name, getattr(module, name, None))]
    hints = _hints(module, operator_ids)
    if not names:
        wanted = f"it defines no function(inputs, outputs, attrs) named {', '.join(operator_ids)}"
        raise UnusableError("; ".join([wanted, *hints.values()]))
    versions = [str(module.LIBRARY_VERSION)] if hasattr(module, "LIBRARY_VERSION") else []
    versions += [f"Python {sys.version.split()[0]}"]
    versions += [f"{name} {sys.modules[name].__version__}" for name in _LIBRARIES if name in sys.modules]
    operators = {name: _read_operator(module, name) for name in names}
    return Implementation(device, operators, ", ".join(versions), hints=hints)
