"""Where the example's tensors lie in their storages: strides, offsets, overlaps and neighbours.

The harness knows dense tensors only. So a storage that is more than one dense tensor is a further input,
named NAME.storage, and the kernel is given views of that.
"""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from conformance.cases.other_layouts import LAYOUTS, placed
from conformance.cases.recipe import LAYOUT, Attributes, apart_in
from conformance.errors import CheckError
from conformance.tracing.answers import copy_on_host
from conformance.tracing.axes import Shapes, shapes_of
from conformance.tracing.host_mode import Tensors
from conformance.worker.tensor import dense_strides, span

STORAGE = ".storage"
# Of a slice of something large, so many bytes are kept on either side. A multiple of any alignment.
_MARGIN_BYTES = 1 << 20


@dataclass(frozen=True)
class View:
    storage: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @property
    def end(self) -> int:
        return self.offset + span(self.shape, self.strides)

    @property
    def is_dense(self) -> bool:
        return self.offset == 0 and self.strides == dense_strides(self.shape)

    def of(self, tensors: Tensors) -> Any:
        # Detached, so that it has no base to give it away.
        return tensors[self.storage].as_strided(self.shape, self.strides, self.offset).detach()

    def with_shape(self, shape: tuple[int, ...]) -> View:
        """The order of its axes, its padding and its repeated axes stay. So do the strides of any overlap."""
        if shape == self.shape:
            return self
        strides, covered, own_covered = [0] * len(shape), 1, 1
        for axis in sorted(range(len(shape)), key=lambda axis: (self.strides[axis], -axis)):
            if self.strides[axis] == 0:
                continue
            padding = self.strides[axis] - own_covered if self.shape[axis] > 1 else 0
            if padding < 0:
                return replace(self, shape=shape)
            strides[axis] = covered + padding
            covered, own_covered = strides[axis] * shape[axis], (own_covered + padding) * self.shape[axis]
        return replace(self, shape=shape, strides=tuple(strides))


def storage_names(name: str) -> tuple[str, str]:
    """The second is for a layout that a case gives it, when others stay in the first."""
    return name + STORAGE, f"{name}.own{STORAGE}"


def without_repeats(tensor: Any, strides: tuple[int, ...]) -> Any:
    """The first of what an expanded axis repeats."""
    return tensor[tuple(slice(None if stride else 1) for stride in strides)]


@functools.lru_cache(maxsize=8)
def _poison(count: int, dtype: Any) -> Any:
    """NaN shows a read that is multiplied by zero, and a finite value shows a write that would keep a NaN."""
    choices = torch.randint(2, (count, 1), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    return (0x5A + choices * 0xA5).repeat(1, dtype.itemsize).view(-1).view(dtype)


class Layouts:
    def __init__(self, given: Tensors, alignment: int = 16) -> None:
        self._alignment = max(alignment, 16)
        # By input: a layout from other_layouts.py, in place of the example's.
        self._others: dict[str, str] = {}
        # Dense copies on the host.
        self.example = {name: copy_on_host(tensor) for name, tensor in given.items()}
        self.device = torch.device("cpu")
        self.views: dict[str, View] = {}
        self._storages: Tensors = {}
        sharing: dict[object, Tensors] = {}
        for name, tensor in given.items():
            if tensor.numel() > 0:
                memory = (tensor.device, tensor.untyped_storage().data_ptr(), tensor.dtype)
                sharing.setdefault(memory, {})[name] = tensor.detach()
        for group in sharing.values():
            self._add(group)

    def move_to(self, device: Any) -> None:
        """Large cases are made where they are used."""
        self.example, self.device = {name: own.to(device) for name, own in self.example.items()}, device

    def _add(self, group: Tensors) -> None:
        storage = next(iter(group)) + STORAGE
        views = {
            name: View(storage, tuple(t.shape), t.stride(), t.storage_offset()) for name, t in group.items()
        }
        widest = max(group.values(), key=lambda tensor: tensor.untyped_storage().nbytes())
        count, margin = (
            n // widest.element_size() for n in (widest.untyped_storage().nbytes(), _MARGIN_BYTES)
        )
        if len(views) == 1 and all(view.is_dense and view.end == count for view in views.values()):
            return
        first = max(min(view.offset for view in views.values()) // margin - 1, 0) * margin
        end = min(max(view.end for view in views.values()) + margin, count)
        self._storages[storage] = copy_on_host(widest.as_strided([end - first], [1], first))
        self.views |= {name: replace(view, offset=view.offset - first) for name, view in views.items()}

    def changed(self, attributes: Attributes) -> Layouts:
        """With the layouts that a case asks for."""
        others = {
            key.removesuffix(LAYOUT): str(own) for key, own in attributes.items() if key.endswith(LAYOUT)
        }
        if strange := set(others.values()) - LAYOUTS.keys():
            raise CheckError(f"{min(strange)!r} is no layout; there are {', '.join(LAYOUTS)}")
        changed = copy.copy(self)
        changed._others = others
        return changed

    def shares_storage(self, name: str) -> bool:
        return (
            name in self.views
            and sum(own.storage == self.views[name].storage for own in self.views.values()) > 1
        )

    def repeats(self, name: str) -> bool:
        """Whether it is expanded, or overlaps itself or another input."""
        if (own := self.views.get(name)) is None:
            return False
        marks = {own.storage: torch.zeros(len(self._storages[own.storage]), dtype=torch.bool, device="cpu")}
        without_repeats(own.of(marks), own.strides).fill_(True)
        others = (view for key, view in self.views.items() if key != name and view.storage == own.storage)
        repeats_itself = int(marks[own.storage].count_nonzero()) < math.prod(own.shape)
        return repeats_itself or any(view.of(marks).any() for view in others)

    def _other_view(self, name: str, kind: str, shape: tuple[int, ...]) -> View:
        order, own = list(reversed(range(len(shape)))), self.views.get(name)
        if own and len(own.shape) == len(shape) and all(own.strides):
            order.sort(key=lambda axis: own.strides[axis] if own.shape[axis] > 1 else math.inf)
        # An incoming gradient has no example, and at least two bytes.
        unit = max(self._alignment // (self.example[name].itemsize if name in self.example else 2), 1)
        return View(storage_names(name)[self.shares_storage(name)], shape, *placed(kind, shape, order, unit))

    def differs(self, name: str, kind: str, shape: tuple[int, ...]) -> bool:
        """Whether that layout is another than the example's. The stride of an axis of 1 is of no account."""

        def steps(view: View) -> list[int]:
            return [
                view.offset,
                *(stride for stride, size in zip(view.strides, shape, strict=True) if size > 1),
            ]

        usual = (
            self.views[name].with_shape(shape)
            if name in self.views
            else View("", shape, dense_strides(shape), 0)
        )
        return math.prod(shape) > 0 and steps(self._other_view(name, kind, shape)) != steps(usual)

    def views_at(self, shapes: Shapes) -> dict[str, View]:
        """Of the tensors that are not dense and alone."""
        views: dict[str, View] = {}
        for storage in self._storages:
            group = {name: view for name, view in self.views.items() if view.storage == storage}
            views |= _resized(group, shapes)
        others = {name: kind for name, kind in self._others.items() if all(shapes[name])}
        return views | {name: self._other_view(name, kind, shapes[name]) for name, kind in others.items()}

    def laid_out(self, tensors: Tensors, has_own_neighbours: bool = False) -> Tensors:
        """Adds the storages. Tensors that overlap are made to agree, in favour of those that were varied."""
        views = self.views_at(shapes_of(tensors))
        storages = {}
        for name, view in views.items():
            count = max(own.end for own in views.values() if own.storage == view.storage)
            filling = (
                self._storages[view.storage] if has_own_neighbours else _poison(count, tensors[name].dtype)
            )
            storages[view.storage] = filling.to(tensors[name].device, copy=True)
        for name in sorted(views, key=lambda name: tensors[name] is not self.example.get(name)):
            strides = views[name].strides
            without_repeats(views[name].of(storages), strides).copy_(without_repeats(tensors[name], strides))
        dense = {
            name: view.of(storages).clone(memory_format=torch.contiguous_format)
            for name, view in views.items()
        }
        return tensors | dense | storages

    def as_given(self, tensors: Tensors) -> Tensors:
        """What a function gets, from what `laid_out` gives."""
        given = {name: tensor for name, tensor in tensors.items() if not name.endswith(STORAGE)}
        views = self.views_at(shapes_of(given))
        return given | {name: view.of(tensors) for name, view in views.items() if view.storage in tensors}

    def arranged(self, tensors: Tensors, attributes: Mapping[str, Any]) -> Tensors:
        """For the reference, which keeps the example's layouts unless they would tie a case's values."""
        own = self.changed({name + LAYOUT: "dense" for name in apart_in(attributes)})
        return own.as_given(own.laid_out(tensors))


def _resized(group: dict[str, View], shapes: Shapes) -> dict[str, View]:
    if all(shapes[name] == view.shape for name, view in group.items()):
        return group
    # A stored case may have any rank.
    group = {
        name: view
        for name, view in group.items()
        if len(shapes[name]) == len(view.shape) and all(shapes[name])
    }
    views = {name: view.with_shape(shapes[name]) for name, view in group.items()}
    if not _stay_interleaved(group, views):
        first_alike = {view: name for name, view in reversed(views.items())}
        views = {name: replace(view, storage=first_alike[view] + STORAGE) for name, view in views.items()}
    storages = [view.storage for view in views.values()]
    return {
        name: view for name, view in views.items() if not view.is_dense or storages.count(view.storage) > 1
    }


def _stay_interleaved(group: dict[str, View], resized: dict[str, View]) -> bool:
    """As the q, k and v of a packed tensor do when it gets more rows."""
    offsets = [view.offset for view in group.values()]
    return all(
        resized[name].strides == view.strides
        and all(
            old == new or stride > max(offsets) - min(offsets)
            for old, new, stride in zip(view.shape, resized[name].shape, view.strides, strict=True)
        )
        for name, view in group.items()
    )
