"""Sends a job to a worker that is no fork. The user's own code goes by value, as it is now."""

from __future__ import annotations

import ast
import contextlib
import ctypes
import importlib
import importlib.machinery
import importlib.util
import inspect
import io
import linecache
import marshal
import operator
import pickle
import sys
from pathlib import Path
from types import BuiltinFunctionType, CodeType, ModuleType
from typing import Any

import cloudpickle
import torch

from conformance.check import surroundings
from conformance.check.compiled_code import extension_file, extension_with, is_triton_kernel
from conformance.check.reach import Reach
from conformance.check.registered_operators import RegisteredOperators, path_under_ops
from conformance.errors import CheckError
from conformance.worker.job import Job
from conformance.worker.link import Link, Parcel, reduce_storage
from conformance.worker.sources import is_installed

_JIT_OPTIONS = ("version", "do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")
# In the worker: the Triton kernels of earlier checks, with all that they have compiled.
_jitted: dict[str, Any] = {}
_MOST_JITTED = 256


def own_modules() -> dict[str, str]:
    """The files of the Python modules that are not installed, by their names."""
    files = {name: getattr(own, "__dict__", {}).get("__file__") for name, own in list(sys.modules.items())}
    return {
        name: file
        for name, file in files.items()
        if isinstance(file, str)
        and not is_installed(file)
        and file.endswith(".py")
        and Path(file).is_absolute()
        if sys.modules[name].__name__ == name
    }


def _is_own_extension(module: Any) -> bool:
    return bool(extension_file(module)) and not is_installed(extension_file(module))


def _extension(name: str, file: str) -> ModuleType:
    loader = importlib.machinery.ExtensionFileLoader(name, file)
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, loader, origin=file))
    loader.exec_module(module)
    return module


def _jit(key: str, function: Any, lines: list[str], named: dict[str, Any], options: dict[str, Any]) -> Any:
    """Triton compiles the source, which must be what it was even if the file has changed or never existed."""
    file = function.__code__.co_filename
    linecache.cache[file] = (len(lines), None, lines, file)
    if key not in _jitted:
        if len(_jitted) == _MOST_JITTED:
            _jitted.clear()
        function.__globals__.update(named)
        _jitted[key] = importlib.import_module("triton").jit(function, **options)
    return _jitted[key]


def _reduced_kernel(kernel: Any) -> tuple[Any, ...]:
    function = kernel.fn
    # Triton reads the source, where defaults and annotations name globals that the bytecode does not.
    signature = kernel.parse().body[0].args
    names = {node.id for node in ast.walk(signature) if isinstance(node, ast.Name)}
    named = {name: function.__globals__[name] for name in names & function.__globals__.keys()}
    options = {name: getattr(kernel, name) for name in _JIT_OPTIONS if hasattr(kernel, name)}
    source = (kernel.cache_key, function.__code__.co_filename, function.__defaults__, options)
    key = repr((source, [(name, value) for (name, _), (value, _) in kernel.used_global_vals.items()]))
    return _jit, (key, function, inspect.findsource(function)[0], named, options)


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(own) for own in code.co_consts if isinstance(own, CodeType)))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, keeps_gpu: bool) -> None:
        self._stream = io.BytesIO()
        self._buffers: list[Any] = []
        super().__init__(self._stream, protocol=5, buffer_callback=self._buffers.append)
        self._keeps_gpu = keeps_gpu
        self.names_in_code: set[str] = set()

    def parcel(self, item: Any) -> Parcel:
        self.dump(item)
        return Parcel(self._stream.getvalue(), self._buffers)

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
        if is_triton_kernel(item):
            return _reduced_kernel(item)
        # Such as those of torch.utils.cpp_extension.load, which cannot be imported by name.
        if _is_own_extension(item):
            return _extension, (item.__name__, item.__file__)
        if isinstance(item, BuiltinFunctionType) and _is_own_extension(owner := extension_with(item)):
            return getattr, (owner, item.__name__)
        reduced = reduce_storage(item, self._keeps_gpu)
        return super().reducer_override(item) if reduced is NotImplemented else reduced


def _parcels(job: Job, reach: Reach, modules: list[str], keeps_gpu: bool) -> list[Parcel]:
    pickler = _Pickler(keeps_gpu)
    contents = pickler.parcel((job, surroundings.patches_for(reach)))
    named = {part for path in job.foreign_operators for part in ("ops", *path.split("."))}
    operators = RegisteredOperators.among(pickler.names_in_code | named, modules)
    return [Parcel.of((surroundings.of_this_process(), operators)), contents]


def pack(job: Job, reach: Reach, modules: list[str], keeps_gpu: bool) -> list[Parcel]:
    """`modules` are the user's own. Without `keeps_gpu`, all tensors arrive on the CPU. Raises CheckError."""
    with contextlib.suppress(Exception), contextlib.ExitStack() as registered:
        for name in set(modules) - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            registered.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        return _parcels(job, reach, modules, keeps_gpu)
    try:
        # What holds a lock or a ctypes library can still be imported again.
        return _parcels(job, reach, modules, keeps_gpu)
    except Exception as error:
        raise CheckError(
            f"the kernel cannot be sent to another process: {type(error).__name__}: {error}. "
            "Make that object inside the function, or at the top of a module that can be imported"
        ) from None


def receive(link: Link, during_check: contextlib.ExitStack) -> Job:
    """In the worker. What it changes in the process is undone with `during_check`."""
    first, second = link.receive_parcel(), link.receive_parcel()
    try:
        settings, operators = first.open()
        settings.apply(during_check)
        operators.register()
        job, patches = second.open()
        surroundings.apply_patches(patches, during_check)
    except Exception as error:
        raise CheckError(
            f"the kernel cannot be sent to another process: {type(error).__name__}: {error}"
        ) from None
    assert isinstance(job, Job)
    return job
