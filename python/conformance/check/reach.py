"""What a function can reach by the names in its code: GPU kernels, tensors, modules and settings."""

from __future__ import annotations

import dis
import functools
import itertools
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch

from conformance.check.compiled_code import cuda_code_in, is_triton_kernel
from conformance.tracing.held import Held
from conformance.worker.sources import Place, is_installed, is_library, is_users

# What is followed though no code of the user's names it.
_CALLED: tuple[str, ...] = (
    "__call__",
    "__wrapped__",
    "__getitem__",
    "forward",
    "setup_context",
    "fn",
    "_modules",
    "_orig_mod",
)
_CALLED += ("_forward_hooks", "_forward_pre_hooks", "_init_fn", "_backend_fns")
_CALLED_BACKWARD = ("backward", "_backward_fn")
_PLAIN = (bool, int, float, str, bytes, type(None), torch.dtype)
# Of a larger list or dict, the rest is taken for data.
_MOST_ITEMS = 4096


@dataclass(frozen=True)
class _Names:
    read: frozenset[str]
    assigned: frozenset[str]
    imported: frozenset[str]


@functools.lru_cache(maxsize=4096)
def _names_in(code: CodeType) -> _Names:
    inner = [_names_in(own) for own in code.co_consts if isinstance(own, CodeType)]
    steps = list(dis.get_instructions(code))
    return _Names(
        frozenset(code.co_names).union(*(own.read for own in inner)),
        frozenset(step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_ATTR")).union(
            *(own.assigned for own in inner)
        ),
        frozenset(step.argval for step in steps if step.opname == "IMPORT_NAME").union(
            *(own.imported for own in inner)
        ),
    )


@functools.cache
def _uses_tensors(package: str) -> bool:
    modules = [own for name, own in list(sys.modules.items()) if name.partition(".")[0] == package]
    return any(
        not {"torch", "triton", "cupy", "Tensor", "nn"}.isdisjoint(_attributes_of(own)) for own in modules
    )


def _is_unrelated(file: str, module: str | None) -> bool:
    """Such as the HTTP client of a library of models, whose code would lead to much of the process."""
    return is_installed(file) and not _uses_tensors((module or "").partition(".")[0])


def _attributes_of(owner: Any) -> Any:
    """Without running any of its code."""
    try:
        return object.__getattribute__(owner, "__dict__") if not isinstance(owner, type) else vars(owner)
    except AttributeError:
        return {}


class Reach:
    """It errs on the side of too much: an attribute counts if any code that is reached has its name."""

    def __init__(self, roots: Iterable[Any], has_backward: bool = False) -> None:
        self.triton_kernels: list[Any] = []
        self.cuda_code: list[str] = []
        # By the names of the variables and attributes that lead to them.
        self.module_names: dict[Any, str] = {}
        self.held: dict[str, Held] = {}
        # Where the user's own functions start, nearest first.
        self.functions: list[Place] = []
        # The modules that are imported only when a function runs.
        self.imported: set[str] = set()
        # Attributes of modules and classes, by owner and name.
        self._attributes: dict[tuple[Any, str], Any] = {}
        self._names = {*_CALLED, *(_CALLED_BACKWARD if has_backward else ())}
        self._assigned: set[str] = set()
        self._seen: dict[int, Any] = {}
        # Each with its label, and with the names that have been looked up in it.
        self._owners: list[tuple[Any, str, set[str]]] = []
        pending = deque(("", root) for root in roots)
        while pending:
            while pending:
                label, item = pending.popleft()
                if not isinstance(item, _PLAIN) and id(item) not in self._seen:
                    self._seen[id(item)] = item
                    pending += self._parts_of(label, item)
            for owner in self._owners:
                pending += self._named_in(*owner)

    @property
    def has_gpu_code(self) -> bool:
        return bool(self.triton_kernels or self.cuda_code)

    @property
    def is_compiled(self) -> bool:
        """By torch.compile, which makes Triton kernels for a GPU."""
        return any(
            "_torchdynamo_orig_callable" in _attributes_of(own) or type(own).__name__ == "OptimizedModule"
            for own in self._seen.values()
        )

    @property
    def modules(self) -> list[Any]:
        return list(self.module_names)

    def names(self, attribute: str) -> bool:
        """Whether any of the user's code that is reached has that name."""
        return attribute in self._names

    @property
    def settings(self) -> list[tuple[Any, str, Any]]:
        """Plain attributes of modules and classes that no reached code assigns, and functions put there."""

        def is_setting(owner: Any, name: str, value: Any) -> bool:
            module = owner.__name__ if isinstance(owner, ModuleType) else owner.__module__
            if isinstance(value, FunctionType) and value.__module__ != module:
                return is_users(value.__code__.co_filename) and "-packages/" not in value.__code__.co_filename
            return isinstance(value, _PLAIN) and not is_library(module) and not name.startswith("__")

        return [
            (owner, name, value)
            for (owner, name), value in self._attributes.items()
            if name not in self._assigned and is_setting(owner, name, value)
        ]

    def _parts_of(self, label: str, item: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(item, torch.Tensor):
            self._hold(label, Held(item))
        elif is_triton_kernel(item):
            self.triton_kernels.append(item)
        elif isinstance(item, FunctionType):
            yield from self._parts_of_function(item)
        elif isinstance(item, MethodType):
            yield from ((label, item.__func__), (label, item.__self__))
        elif isinstance(item, staticmethod | classmethod | property):
            yield label, item.fget if isinstance(item, property) else item.__func__
        elif isinstance(item, functools.partial):
            yield from ((label, own) for own in (item.func, *item.args))
            yield from item.keywords.items()
        elif isinstance(item, dict | list | tuple | set | frozenset):
            entries = dict.items(item) if isinstance(item, dict) else enumerate(item)
            yield from ((_joined(label, key), own) for key, own in itertools.islice(entries, _MOST_ITEMS))
        elif isinstance(item, torch._ops.OpOverloadPacket):
            yield from ((label, getattr(item, overload)) for overload in item.overloads())
        elif isinstance(item, torch._ops.OpOverload) and item.name() in torch._library.custom_ops.OPDEFS:
            yield label, torch._library.custom_ops.OPDEFS[item.name()]
        elif name := cuda_code_in(item):
            self.cuda_code.append(name)
        else:
            yield from self._parts_of_object(label, item)

    def _parts_of_function(self, function: FunctionType) -> Iterator[tuple[str, Any]]:
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            try:
                yield name, cell.cell_contents
            except ValueError:
                continue  # It has no value yet.
        yield "", vars(function).get("__wrapped__")
        if not is_users(code.co_filename) or _is_unrelated(code.co_filename, function.__module__):
            return
        self.functions.append((code.co_filename, code.co_firstlineno))
        yield from (("", own) for own in function.__defaults__ or ())
        yield from (function.__kwdefaults__ or {}).items()
        names = _names_in(code)
        self._names |= names.read
        self._assigned |= names.assigned
        package = function.__globals__.get("__package__")
        for name in names.imported:
            for found in {name, name.partition(".")[0], f"{package}.{name}".rstrip(".")} & sys.modules.keys():
                self.imported.add(found)
                yield "", sys.modules[found]
        module = sys.modules.get(function.__globals__.get("__name__", ""))
        for name in names.read & function.__globals__.keys():
            if _attributes_of(module) is function.__globals__:
                self._attributes[module, name] = function.__globals__[name]
            yield name, function.__globals__[name]

    def _parts_of_object(self, label: str, item: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(item, ModuleType) and item.__name__.partition(".")[0] in sys.stdlib_module_names:
            return
        if isinstance(item, torch.nn.Module):
            self.module_names[item] = label
            for name, tensor in (item._parameters | item._buffers).items():
                if tensor is not None:
                    self._seen[id(tensor)] = tensor
                    self._hold(_joined(label, name), Held(tensor, item, name))
            yield from ((_joined(label, name), child) for name, child in item._modules.items())
        self._owners.append((item, "" if isinstance(item, ModuleType) else label, set()))
        if not isinstance(item, ModuleType):
            yield from (
                (label, own) for own in (item.__mro__[1:-1] if isinstance(item, type) else [type(item)])
            )

    def _named_in(self, owner: Any, label: str, looked_up: set[str]) -> Iterator[tuple[str, Any]]:
        attributes = _attributes_of(owner)
        if isinstance(owner, ModuleType) and owner.__name__.startswith("torch.ops"):
            # These are made when they are first asked for.
            attributes = _registered_under(owner, self._names - looked_up)
        for name in sorted(self._names.intersection(attributes) - looked_up):
            looked_up.add(name)
            if isinstance(owner, ModuleType | type):
                self._attributes[owner, name] = attributes[name]
            yield _joined(label, name), attributes[name]

    def _hold(self, label: str, held: Held) -> None:
        tensor = held.tensor
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
        if not is_plain or tensor.is_meta or tensor.is_nested or tensor.is_quantized:
            return
        same = next((name for name, own in self.held.items() if own.tensor is tensor), None)
        name = same or label or "tensor"
        while name in self.held and not same:
            name += "_"
        self.held[name] = held


def _joined(label: str, key: object) -> str:
    return f"{label}.{key}" if label and label != "self" else str(key)


def _registered_under(space: ModuleType, names: set[str]) -> dict[str, Any]:
    known = [
        op.partition(".")[0].split("::") for op in torch._C._dispatch_get_all_op_names() if op[:6] != "aten::"
    ]
    if space is torch.ops:
        return {own: getattr(space, own) for own, _ in known if own in names and own not in ("aten", "prims")}
    return {op: getattr(space, op) for own, op in known if own == space.name and op in names}
