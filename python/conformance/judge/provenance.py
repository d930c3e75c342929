"""Watches a solution's calls, to see who has made each tensor: its own kernels, or anyone else.

PyTorch's operators are seen one by one. What changes between them, a kernel has written.
"""

from __future__ import annotations

import enum
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from conformance.judge.likeness import Samples
from conformance.judge.work import Work, only_makes, work_of
from conformance.tracing.host_mode import Tensors, tensors_in
from conformance.tracing.program import by_name, name_of_operator
from conformance.virtual_gpu import interpreter, memory
from conformance.worker import library

# Each byte of memory that nobody has written: a NaN in every type of float.
BLANK = 0xFF
# An input has at least so many times the elements of its partial sums.
_LEAST_REDUCTION = 16
Fingerprint = tuple[int, ...]


class Origin(enum.IntEnum):
    """What is made of several tensors has the highest of theirs."""

    GIVEN = 0
    EARLIER_CALL = 1
    PYTORCH = 2
    OWN_KERNELS = 3


@dataclass
class Sighting:
    """Of one call."""

    launches: int = 0
    calls_of_libraries: int = 0
    unseen_operators: int = 0
    of_pytorch: Work = field(default_factory=Work)
    origin: Origin = Origin.GIVEN
    # Whether no operator has computed a result from what a kernel wrote.
    is_direct: bool = True
    # Whether each result is one of PyTorch's, scaled and shifted.
    only_scales: bool = False
    new_threads: int = 0
    strange_types: tuple[str, ...] = ()


def within_reach(tensor: Any) -> Any:
    """For a look that the virtual GPU's detectors do not take for the solution's."""
    if tensor.is_cuda and interpreter.is_loaded():
        return memory.on_the_host(tensor)
    if tensor.is_cuda:
        torch.cuda.synchronize()
    return tensor


def bytes_in(storage: Any) -> Any:
    return within_reach(torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage))


def _fingerprint(storage: Any) -> Fingerprint:
    own = bytes_in(storage)
    words = own.view(torch.int32) if len(own) % 4 == 0 and len(own) else own
    return len(own), *(int(words[::step].sum(dtype=torch.int32)) for step in (1, 2, 7))


def _storages(items: Any) -> list[Any]:
    plain = [own for own in tensors_in(items) if type(own) in (torch.Tensor, torch.nn.Parameter)]
    return [own.untyped_storage() for own in plain if own.is_cuda and own.layout == torch.strided]


def launch_counts() -> Any:
    """The user's, PyTorch's and those of other libraries."""
    return torch.tensor(library.ask("count_launches"), device="cpu")


class Provenance(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self._known: weakref.WeakKeyDictionary[Any, tuple[Fingerprint, Origin]] = weakref.WeakKeyDictionary()

    def _note(self, storage: Any, origin: Origin) -> Origin:
        """A copy has the origin of what it copies, whoever makes it."""
        contents = _fingerprint(storage)
        origin = min(origin, self._origins.get(contents, origin)) if origin > Origin.PYTORCH else origin
        self._origins.setdefault(contents, origin)
        self._known[storage] = contents, origin
        return origin

    def _origin_of(self, storage: Any) -> Origin:
        contents, origin = self._known.get(storage, (None, None))
        if origin is not None and contents == _fingerprint(storage):
            return origin
        return self._note(storage, Origin.OWN_KERNELS)

    def _note_use_by_host(self, origin: Origin, elements: int) -> None:
        """The host may finish a reduction of its kernels'. If it takes anything else, it may do the work."""
        is_small = _LEAST_REDUCTION * elements <= self._elements_of_inputs
        if origin == Origin.OWN_KERNELS and is_small:
            self._host_has_partial_results = True
        elif not (origin == Origin.GIVEN and is_small):
            self._host_has_more = True

    @property
    def _of_host(self) -> Origin:
        return (
            Origin.OWN_KERNELS
            if self._host_has_partial_results and not self._host_has_more
            else Origin.PYTORCH
        )

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, name_of_operator(operator)
        if operator.namespace not in ("aten", "prims", "profiler") and _storages([args, kwargs]):
            # An operator of the solution's own may call PyTorch's.
            with self:
                return operator.redispatch(torch.DispatchKeySet(torch.DispatchKey.CUDA), *args, **kwargs)
        before = launch_counts()
        if name == "lift_fresh":
            # torch.tensor has made it out of sight, by a copy that only the interpreter counts.
            for storage in _storages(args):
                self._note(storage, self._of_host)
                self._sighting.unseen_operators -= interpreter.is_loaded()
        if operator.is_view:
            self._of_operators += launch_counts() - before
            return operator(*args, **kwargs)
        sources = [] if only_makes(operator) else list(map(self._origin_of, _storages([args, kwargs])))
        result = operator(*args, **kwargs)
        work = work_of(operator, args, kwargs, result)
        is_from_host = any(not own.is_cuda for own in tensors_in([args, kwargs]))
        origin = max(
            [
                *sources,
                Origin.PYTORCH if work else Origin.GIVEN,
                self._of_host if is_from_host else Origin.GIVEN,
            ]
        )
        if sources and (name == "_local_scalar_dense" or any(not own.is_cuda for own in tensors_in(result))):
            self._note_use_by_host(max(sources), max(own.numel() for own in tensors_in([args, kwargs])))
        self._sighting.of_pytorch += work
        self._sighting.is_direct &= not (work and origin == Origin.OWN_KERNELS)
        arguments = by_name(operator, args, kwargs)
        written = [arguments[own.name] for own in operator._schema.arguments if own.is_write]
        for storage in _storages([result, written]):
            if "empty" in name:
                # It may hold the same result from an earlier call.
                bytes_in(storage).fill_(BLANK)
            self._note(storage, origin)
        for tensor in tensors_in(result) if origin == Origin.PYTORCH and work else ():
            self._samples.add(within_reach(tensor))
        self._of_operators += launch_counts() - before
        return result

    def watch(self, call: Callable[[], Tensors], inputs: list[Any]) -> tuple[Tensors, Sighting]:
        self._sighting, self._origins, self._samples = Sighting(), dict[Fingerprint, Origin](), Samples()
        for storage in list(self._known):
            self._known[storage] = _fingerprint(storage), Origin.EARLIER_CALL
        self._elements_of_inputs = max((own.numel() for own in tensors_in(inputs)), default=0)
        self._host_has_partial_results = self._host_has_more = False
        for storage in _storages(inputs):
            self._note(storage, Origin.GIVEN)
        self._of_operators, threads = launch_counts(), threading.active_count()
        with self:
            results = call()
        sighting = self._sighting
        sighting.new_threads = threading.active_count() - threads
        sighting.launches, unseen, sighting.calls_of_libraries = (
            launch_counts() - self._of_operators
        ).tolist()
        sighting.unseen_operators += unseen
        sighting.origin = max(map(self._origin_of, _storages(results)), default=Origin.PYTORCH)
        kinds = {type(own) for own in results.values()} - {torch.Tensor, torch.nn.Parameter}
        sighting.strange_types = tuple(own.__name__ for own in kinds)
        plain = [] if kinds else [within_reach(own) for own in results.values()]
        sighting.only_scales = bool(plain) and all(self._samples.explain(own, 2) for own in plain)
        return results, sighting

    def blank_what_is_kept(self, results: Tensors) -> None:
        """All that may be a copy of the last call's results."""
        sizes = {own.nbytes for own in results.values()}
        for storage in list(self._known):
            if storage.nbytes() in sizes and self._origin_of(storage) == Origin.OWN_KERNELS:
                bytes_in(storage).fill_(BLANK)
