"""Runs a reference on the host, and without changing the tensors that it has captured, such as a module's."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

Tensors = dict[str, Any]


def tensors_in(tree: Any) -> list[Any]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def storage_key(tensor: Any) -> int:
    return int(tensor.untyped_storage()._cdata)


class HostMode(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, inputs: Tensors) -> None:
        super().__init__()
        self._own = set(map(storage_key, inputs.values()))
        # By storage: a captured tensor, which keeps the key its own, and a copy of all its storage.
        self._copies: dict[int, tuple[Any, Any]] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Importing it would take seconds.

    def own(self, item: Any) -> Any:
        if isinstance(item, torch.device):
            return torch.device("cpu")
        if not isinstance(item, torch.Tensor) or (key := storage_key(item)) in self._own:
            return item
        if key not in self._copies:
            self._copies[key] = (item, item.untyped_storage().cpu().clone())
        copy = torch.empty(0, dtype=item.dtype, device="cpu")
        copy.set_(self._copies[key][1], item.storage_offset(), item.shape, item.stride())
        self._own.add(storage_key(copy))
        return copy

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.dispatch(operator, *tree_map(self.own, (args, kwargs or {})))

    def dispatch(self, operator: Any, args: Any, kwargs: Any) -> Any:
        result = operator(*args, **kwargs)
        self._own.update(map(storage_key, tensors_in(result)))
        return result
