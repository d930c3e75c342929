"""Runs a reference where its inputs are, and on copies of the tensors that it holds, such as a module's."""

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


def is_same_view(a: Any, b: Any) -> bool:
    def place(tensor: Any) -> tuple[object, ...]:
        return storage_key(tensor), tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()

    # Or else a reference that is being recorded would seem to depend on layouts.
    with torch._C.DisableTorchFunction():
        return a is b or place(a) == place(b)


def bytes_of(tensor: Any) -> Any:
    """Of its elements, in their order. These compare equal where a NaN would not."""
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype, device=tensor.device)
    flat.view(tensor.shape).copy_(tensor.detach())
    return flat.view(torch.uint8)


def is_view(operator: Any) -> bool:
    """Whether it gives, or may give, memory that it was given."""
    undeclared = (
        "_unsafe_view",
        "unsafe_split",
        "unsafe_split_with_sizes",
        "unsafe_chunk",
        "resize_",
        "set_",
    )
    name = operator._schema.name.partition("::")[2]
    return bool(operator.is_view or name in undeclared or torch.Tag.inplace_view in operator.tags)


def as_plain_call(operator: Any, args: Any, kwargs: Any) -> Any:
    """Runs a form that works in place, or into `out`, as the plain form and a copy, if it is one."""
    name = operator._schema.name.partition("::")[2]
    is_in_place = name.endswith("_") and not name.endswith("__")
    plain = getattr(torch.ops.aten, name.removesuffix("_") if is_in_place else name, None)
    is_other = name == "copy_" or is_view(operator)
    is_random = torch.Tag.nondeterministic_seeded in operator.tags
    if (
        plain is None
        or is_other
        or is_random
        or not (is_in_place or isinstance(kwargs.get("out"), torch.Tensor))
    ):
        return NotImplemented
    target = args[0] if is_in_place else kwargs["out"]
    if not isinstance(target, torch.Tensor) or (is_in_place and not operator._schema.returns):
        return NotImplemented
    result = plain(*args, **{key: value for key, value in kwargs.items() if key != "out"})
    return (target if is_in_place else target.resize_(result.shape)).copy_(result)


class HostMode(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, inputs: Tensors) -> None:
        super().__init__()
        self._device = next((tensor.device for tensor in inputs.values()), torch.device("cpu"))
        self._own = set(map(storage_key, inputs.values()))
        # By storage: the captured tensors, which keep the key their own, and a copy of all their storage.
        self._copies: dict[int, tuple[dict[int, Any], Any]] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Importing it would take seconds.

    def own(self, item: Any) -> Any:
        if isinstance(item, torch.device):
            return self._device
        if not isinstance(item, torch.Tensor) or (key := storage_key(item)) in self._own:
            return item
        if key not in self._copies:
            storage = item.untyped_storage()
            self._copies[key] = (
                {},
                torch.UntypedStorage(storage.nbytes(), device=self._device).copy_(storage),
            )
        self._copies[key][0][id(item)] = item
        copy = torch.empty(0, dtype=item.dtype, device=self._device)
        copy.set_(self._copies[key][1], item.storage_offset(), item.shape, item.stride())
        self._own.add(storage_key(copy))
        return copy

    def captured(self) -> frozenset[int]:
        """The ids of the tensors."""
        return frozenset(key for tensors, _ in self._copies.values() for key in tensors)

    def is_captured(self, own: Any) -> bool:
        return any(storage_key(own) == copy._cdata for _, copy in self._copies.values())

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.dispatch(operator, *tree_map(self.own, (args, kwargs or {})))

    def dispatch(self, operator: Any, args: Any, kwargs: Any) -> Any:
        result = operator(*args, **kwargs)
        self._own.update(map(storage_key, tensors_in(result)))
        return result
