"""Runs a recorded program again. A `Regime` says in what numbers."""

from __future__ import annotations

from typing import Any

import torch

from conformance.tracing.host_mode import Tensors
from conformance.tracing.indices import INDEX_ARGUMENTS, KNOWN_INDEXERS, refuse_invalid_indices
from conformance.tracing.program import Place, Program, Step, called, with_each
from conformance.tracing.recorder import leaves_of
from conformance.worker.tensor import dense_strides, span

Arguments = dict[str, Any]


class Regime:
    """This one is the reference as it is written."""

    def __init__(self, program: Program, device: Any) -> None:
        self.program, self.device = program, device

    def type_for(self, dtype: Any) -> Any:
        return dtype

    def loaded(self, tensor: Any) -> Any:
        """An input or a constant."""
        return tensor.to(self.device, self.type_for(tensor.dtype))

    def unwritten(self, count: int, dtype: Any) -> Any:
        return torch.empty(count, dtype=self.type_for(dtype), device=self.device)

    def run(self, step: Step, arguments: Arguments) -> Any:
        return self.as_written(step, arguments)

    def as_written(self, step: Step, arguments: Arguments) -> Any:
        """On the CPU if it is from elsewhere and was recorded there, or if it has indices to be checked."""
        is_unchecked = self.program.has_indices and has_unknown_indices(step)
        stays = not (is_unchecked or (step.is_foreign and self.program.device_type == "cpu"))
        device = self.device if stays else torch.device("cpu")
        if arguments.get("device") is not None:
            arguments = arguments | {"device": device}
        if device == self.device:
            return called(step.operator, step.operator, self.with_valid_indices(step, arguments))
        moved = {key: with_each(lambda x: x.to(device), own, torch.Tensor) for key, own in arguments.items()}
        result = called(step.operator, step.operator, moved)
        write_back(step, arguments, moved)
        return with_each(lambda x: x.to(self.device), result, torch.Tensor)

    def with_valid_indices(self, step: Step, arguments: Arguments) -> Arguments:
        if self.program.has_indices and self.device.type == "cuda":
            refuse_invalid_indices(step.name, arguments)
        return arguments


def write_back(step: Step, arguments: Arguments, copies: Arguments) -> None:
    """After a step has run on copies of its arguments."""
    for key, places in step.arguments.items() if step.written else ():
        for place, own, copy in zip(*map(leaves_of, (places, arguments[key], copies[key])), strict=True):
            if isinstance(place, Place) and place in step.written and own is not copy:
                own.copy_(copy)


def has_unknown_indices(step: Step) -> bool:
    if step.is_foreign or step.name in KNOWN_INDEXERS:
        return False
    given = [step.arguments.get(key) for key in INDEX_ARGUMENTS]
    return any(isinstance(own, Place) and not own.dtype.is_floating_point for own in given)


class _Memory:
    def __init__(self, regime: Regime) -> None:
        self._regime, self._program = regime, regime.program
        # For each storage: a tensor that lies in it, and the type that the reference would have there.
        self._held: dict[int, tuple[Any, Any]] = {}

    def _whole(self, storage: int) -> tuple[Any, Any]:
        if storage not in self._held:
            dtype, size = self._program.storages[storage]
            if (constant := self._program.constants.get(storage)) is None:
                self._held[storage] = (self._regime.unwritten(size, dtype), dtype)
            else:
                own = self._regime.loaded(constant)
                self._held[storage] = (own.clone() if storage in self._program.written else own, dtype)
        return self._held[storage]

    def _as_type(self, storage: int, dtype: Any) -> Any:
        """A view of the bits as another type needs the bits that the reference would have."""
        tensor, own = self._whole(storage)
        size = self._program.storages[storage].size * self._program.storages[storage].dtype.itemsize
        flat = tensor.as_strided([(size - size % dtype.itemsize) // own.itemsize], [1], 0)
        if own.to_real() == dtype.to_real() and own.is_complex != dtype.is_complex:
            return flat.view(self._regime.type_for(dtype))
        return flat.to(own).view(dtype).to(self._regime.type_for(dtype))

    def view(self, place: Place, is_written: bool = False) -> Any:
        tensor, dtype = self._whole(place.storage)
        if dtype != place.dtype:
            tensor = self._as_type(place.storage, place.dtype)
            if is_written:
                self._held[place.storage] = (tensor, place.dtype)
        tensor = tensor.as_strided(place.shape, place.strides, place.offset)
        tensor = tensor.conj() if place.is_conjugate else tensor
        return tensor._neg_view() if place.is_negated else tensor

    def put(self, place: Place, tensor: Any, may_take: bool) -> None:
        tensor = tensor.to(self._regime.type_for(place.dtype))
        if tensor.shape != place.shape:
            raise ValueError(f"a result has the shape {list(tensor.shape)}, and had {list(place.shape)}")
        steps = zip(place.shape, place.strides, tensor.stride(), strict=True)
        fits = (
            self._program.storages[place.storage] == (place.dtype, span(place.shape, place.strides))
            and all(size == 1 or own == other for size, own, other in steps)
            and not (place.offset or tensor.storage_offset() or tensor.is_conj() or tensor.is_neg())
            and not (place.is_conjugate or place.is_negated)
        )
        if may_take and fits and place.storage not in self._held:
            self._held[place.storage] = (tensor, place.dtype)
            return
        distinct = tuple(slice(None if stride else 1) for stride in place.strides)
        self.view(place, is_written=True)[distinct].copy_(tensor[distinct])

    def free(self, storages: list[int]) -> None:
        for storage in storages:
            self._held.pop(storage, None)


def replay(regime: Regime, inputs: Tensors) -> Tensors:
    """The inputs are dense, and stay as they are."""
    program, memory = regime.program, _Memory(regime)
    for name, place in program.inputs.items():
        is_alone = sum(other.storage == place.storage for other in program.inputs.values()) == 1
        may_take = (
            is_alone and place.storage not in program.written and place.strides == dense_strides(place.shape)
        )
        memory.put(place, regime.loaded(inputs[name]), may_take)
    for step in program.steps:
        for place in step.written:
            memory.view(place, is_written=True)
        arguments = {key: with_each(memory.view, own, Place) for key, own in step.arguments.items()}
        results = leaves_of(regime.run(step, arguments))
        if step.recorded and _shapes(results) != _shapes(step.recorded):
            results = with_each(regime.loaded, step.recorded, torch.Tensor)
        for own, result in zip(step.results, results, strict=False):
            # Devices differ in the extra results that they keep for a backward pass.
            if own is not None and result is not None and (result.shape == own.shape or len(results) == 1):
                memory.put(own, result, may_take=True)
        del arguments, results
        memory.free(program.last_uses.get(step, []))
    return {name: memory.view(place) for name, place in program.outputs.items()}


def _shapes(results: list[Any]) -> list[Any]:
    return [getattr(own, "shape", None) for own in results]
