"""Tensors that a function holds and is not given, such as a module's buffers."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from conformance.tracing.host_mode import is_same_view, storage_key


@dataclass(eq=False)
class Held:
    tensor: Any
    # The module in which it is registered, which may put another tensor in its place.
    module: Any = None
    attribute: str = ""

    def current(self) -> Any:
        return getattr(self.module, self.attribute) if self.module is not None else self.tensor

    @contextlib.contextmanager
    def holding(self, value: Any) -> Iterator[None]:
        """For a while, the same Python object has other memory."""
        with torch._C._DisableTorchDispatch():
            own = self.tensor.data
            self.tensor.data = value
        try:
            yield
        finally:
            with torch._C._DisableTorchDispatch():
                self.tensor.data = own
            if self.module is not None:
                setattr(self.module, self.attribute, self.tensor)


@contextlib.contextmanager
def preserved(modules: Iterable[Any], tensors: Iterable[Any]) -> Iterator[None]:
    """Undoes what is assigned meanwhile to the modules' attributes and to the tensors' `data`."""
    tables = [table for own in modules for table in (vars(own), own._buffers, own._parameters)]
    entries = [(table, dict(table)) for table in tables]
    memories = [(tensor, tensor.data) for tensor in tensors]
    try:
        yield
    finally:
        for table, before in entries:
            table.clear()
            table.update(before)
        for tensor, before in memories:
            if not is_same_view(tensor, before):
                tensor.data = before


@contextlib.contextmanager
def moved(held: Iterable[Held], device: Any) -> Iterator[None]:
    """For a while, all lie on that kind of device. Those that share a storage still do."""
    storages: dict[int, Any] = {}
    with contextlib.ExitStack() as scopes:
        for own in [own for own in held if own.tensor.device.type != device.type]:
            tensor, storage = own.tensor, own.tensor.untyped_storage()
            if (key := storage_key(tensor)) not in storages:
                storages[key] = torch.UntypedStorage(storage.nbytes(), device=device).copy_(storage)
            copy = torch.empty(0, dtype=tensor.dtype, device=device)
            place = (tensor.storage_offset(), tensor.shape, tensor.stride())
            scopes.enter_context(own.holding(copy.set_(storages[key], *place)))
        yield
