"""Pickles a kernel for another process. The user's own code goes by value, as it is now, patches and all."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import importlib
import importlib.machinery
import importlib.util
import inspect
import io
import linecache
import marshal
import operator
import pickle
import site
import sys
import sysconfig
from pathlib import Path
from types import BuiltinFunctionType, CodeType, ModuleType
from typing import Any, NamedTuple

import cloudpickle
import torch

from conformance.check.registered_operators import RegisteredOperators, path_under_ops

_INSTALLED = [
    *site.getsitepackages(),
    site.getusersitepackages(),
    sysconfig.get_path("stdlib"),
    str(Path(__file__).parents[1]),
]
_JIT_OPTIONS = ("version", "do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")


class Packed(NamedTuple):
    data: bytes
    # The files of the user's own compiled modules that it refers to.
    extensions: list[Path]


def _is_extension(module: Any) -> bool:
    file = getattr(module, "__dict__", {}).get("__file__") or ""
    return isinstance(module, ModuleType) and file.endswith(".so") and not file.startswith(tuple(_INSTALLED))


def _extension_with(function: BuiltinFunctionType) -> ModuleType | None:
    """pybind11's functions do not point to their module, and it need not be in sys.modules."""
    if function.__self__ is None or isinstance(function.__self__, ModuleType):
        return function.__self__ if _is_extension(function.__self__) else None
    for holder in gc.get_referrers(function):
        if isinstance(holder, dict) and holder.get(function.__name__) is function:
            for module in gc.get_referrers(holder):
                if type(module) is ModuleType and _is_extension(module):
                    return module
    return None


def _own_modules() -> list[ModuleType]:
    files = {
        name: getattr(module, "__dict__", {}).get("__file__") or "" for name, module in sys.modules.items()
    }
    return [
        sys.modules[name]
        for name, file in files.items()
        if Path(file).is_absolute() and file.endswith(".py") and not file.startswith(tuple(_INSTALLED))
        if sys.modules[name].__name__ == name
    ]


def _extension(name: str, file: str) -> ModuleType:
    loader = importlib.machinery.ExtensionFileLoader(name, file)
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, loader, origin=file))
    loader.exec_module(module)
    return module


def _jit(function: Any, lines: list[str], modules: dict[str, ModuleType], options: dict[str, Any]) -> Any:
    """Triton compiles the source, which must be what it was even if the file has changed or never existed."""
    file = function.__code__.co_filename
    linecache.cache[file] = (len(lines), None, lines, file)
    for name, module in modules.items():
        function.__globals__.setdefault(name, module)
    return importlib.import_module("triton").jit(function, **options)


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(own) for own in code.co_consts if isinstance(own, CodeType)))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.names_in_code: set[str] = set()
        self.extensions: list[Path] = []

    def reducer_override(self, item: Any) -> Any:
        # cloudpickle would drop the file's name, which findings and tracebacks need.
        if isinstance(item, CodeType):
            self.names_in_code |= _names_in(item)
            return marshal.loads, (marshal.dumps(item),)
        if path := path_under_ops(item):
            self.names_in_code |= {"ops", *path.split(".")}
            return operator.attrgetter(path), (torch.ops,)
        # cloudpickle would take it, and the worker could not load it.
        if isinstance(item, ctypes.CDLL):
            raise pickle.PicklingError(f"cannot pickle the ctypes library {item._name}")
        # PyTorch has modules of classes of its own.
        if isinstance(item, ModuleType) and type(item) is not ModuleType and item.__name__ in sys.modules:
            return importlib.import_module, (item.__name__,)
        if type(item).__name__ == "JITFunction" and type(item).__module__.startswith("triton."):
            # Those that only annotations name are not among the function's captured globals.
            modules = {
                name: module
                for name, module in item.fn.__globals__.items()
                if isinstance(module, ModuleType) and module.__name__.split(".")[0] == "triton"
            }
            options = {name: getattr(item, name) for name in _JIT_OPTIONS if hasattr(item, name)}
            return _jit, (item.fn, inspect.findsource(item.fn)[0], modules, options)
        # Such as those of torch.utils.cpp_extension.load, which cannot be imported by name.
        if _is_extension(item):
            self.extensions.append(Path(item.__file__))
            return _extension, (item.__name__, item.__file__)
        if isinstance(item, BuiltinFunctionType) and (owner := _extension_with(item)):
            return getattr, (owner, item.__name__)
        return super().reducer_override(item)


def _pickled(item: Any, own_modules: list[ModuleType]) -> Packed:
    stream = io.BytesIO()
    pickler = _Pickler(stream)
    pickler.dump(item)
    operators = RegisteredOperators.among(pickler.names_in_code, [own.__name__ for own in own_modules])
    return Packed(pickle.dumps((sys.path, operators, stream.getvalue())), pickler.extensions)


def pack(item: Any) -> Packed:
    """Raises what pickling does."""
    own_modules = _own_modules()
    with contextlib.suppress(Exception), contextlib.ExitStack() as registered:
        for module in own_modules:
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                registered.callback(cloudpickle.unregister_pickle_by_value, module)
        return _pickled(item, own_modules)
    # What holds a lock or a ctypes library can still be imported again.
    return _pickled(item, own_modules)


def unpack(data: bytes) -> Any:
    search_path, operators, pickled = pickle.loads(data)
    sys.path += [folder for folder in search_path if folder not in sys.path]
    operators.register()
    return pickle.loads(pickled)
