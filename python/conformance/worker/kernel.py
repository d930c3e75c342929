"""A kernel as a function of named tensors, and what is wrong with its results before any value is read."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from conformance.tracing.arguments import Callee, positional_parameters
from conformance.tracing.graph import name_of
from conformance.tracing.host_mode import Tensors, bytes_of, is_same_view, tensors_in
from conformance.tracing.results import UPDATED, Form, MismatchError
from conformance.worker.tensor import span


class InputReplacedError(Exception):
    """An input has other memory or another shape after the call."""


def _extent(tensor: Any) -> range:
    start = tensor.data_ptr()
    return range(start, start + span(tensor.shape, tensor.stride()) * tensor.element_size())


def overlap(a: Any, b: Any) -> bool:
    """Whether they have a byte in common. The q and k of one packed tensor have none."""
    first, second = _extent(a), _extent(b)
    if not (first and second and first.start < second.stop and second.start < first.stop):
        return False
    start = min(first.start, second.start)
    taken = torch.zeros(max(first.stop, second.stop) - start, dtype=torch.bool, device="cpu")

    def bytes_in(tensor: Any) -> Any:
        size = tensor.element_size()
        strides = [stride * size for stride in tensor.stride()]
        return taken.as_strided([*tensor.shape, size], [*strides, 1], tensor.data_ptr() - start)

    bytes_in(a).fill_(True)
    return bool(bytes_in(b).any())


def refuse_other_kind(name: str, result: Any, dtype: Any, shape: Sequence[int]) -> None:
    if result.layout != torch.strided or (result.dtype, tuple(result.shape)) != (dtype, tuple(shape)):
        verb = (
            f"left {{}} in {name.removesuffix(UPDATED)}"
            if name.endswith(UPDATED)
            else f"returned {{}} for {name}"
        )
        kind = (
            f"{name_of(result.dtype)}{list(result.shape)}"
            if result.layout == torch.strided
            else result.layout
        )
        raise MismatchError(f"it {verb.replace('{}', str(kind), 1)}, which is {name_of(dtype)}{list(shape)}")


@dataclass
class Kernel:
    callee: Callee
    # What the reference does: see tracing/effects.py.
    form: Form
    updated: tuple[str, ...]
    sharing: frozenset[frozenset[str]]
    kept: frozenset[str]
    # The inputs that it may destroy, or leave its results in.
    overwrites: tuple[str, ...]
    # Whether its results may share memory with its inputs and with each other in any case.
    may_share: bool = False

    @property
    def written(self) -> tuple[str, ...]:
        """The inputs that it may change."""
        return (*self.updated, *self.overwrites)

    @functools.cached_property
    def takes_outputs(self) -> bool:
        """Whether it requires one more argument than the example has for each result."""
        required = [p for p in positional_parameters(self.callee.function) if p.default is p.empty]
        optional = {p.name for p in positional_parameters(self.callee.function) if p.default is not p.empty}
        given = len(self.callee.arguments.positional) + len(self.callee.arguments.keywords.keys() - optional)
        return len(required) - given == len(self.form.fresh) > 0

    def results(self, tensors: Tensors, buffers: Sequence[Any] = (), may_wait: bool = False) -> Tensors:
        """Raises MismatchError, InputReplacedError, or what the kernel does."""
        before = {name: tensor.detach() for name, tensor in tensors.items()}
        returned, after = self.callee(tensors, *buffers)
        for name in before.keys() - {*self.written, *self.callee.state}:
            if not is_same_view(before[name], after[name]):
                raise InputReplacedError(f"it gave {name} other memory, another shape or other strides")
        updated = {name: after[name] for name in self.updated}
        if buffers:
            if may_wait:
                _refuse_other_than(buffers, tensors_in(returned))
            fresh = dict(zip(self.form.fresh, buffers, strict=True))
            return fresh | {name + UPDATED: tensor for name, tensor in updated.items()}
        holders = [after[name] for name in self.overwrites if name in after and name not in updated]
        if returned is None and len(holders) == len(self.form.fresh):
            fresh = dict(zip(self.form.fresh, holders, strict=True))
            return fresh | {name + UPDATED: tensor for name, tensor in updated.items()}
        return self.form.results_in(returned, updated)

    def own_results(self, results: Tensors, inputs: Tensors) -> tuple[Tensors, list[tuple[str, str]]]:
        """Those in its own memory, and the pairs that share memory, unlike the reference's on the example."""
        fresh = {name: results[name] for name in self.form.fresh}
        own, new = {name: result for name, result in fresh.items() if name not in self.kept}, []
        for name, result in fresh.items():
            for other, tensor in (inputs | fresh).items():
                if other == name or not overlap(result, tensor):
                    continue
                if not (
                    self.may_share or other in self.overwrites or frozenset((name, other)) in self.sharing
                ):
                    new.append((name, other))
                if other in inputs:
                    own.pop(name, None)
        return own, new


def unlike_the_reference(name: str, other: str) -> str:
    return f"its {name} shares memory with {other}, and the reference's does not"


def _refuse_other_than(buffers: Sequence[Any], returned: list[Any]) -> None:
    """A caller may use either."""
    for buffer, result in zip(buffers, returned, strict=True) if len(buffers) == len(returned) else ():
        is_alike = (buffer.dtype, buffer.shape, buffer.device) == (result.dtype, result.shape, result.device)
        is_given = any(is_same_view(result, own) for own in buffers)
        if is_alike and not is_given and not bytes_of(buffer).equal(bytes_of(result)):
            raise MismatchError("it returned other values than it wrote to the output that it was given")
