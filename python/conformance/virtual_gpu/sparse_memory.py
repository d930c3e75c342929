"""Huge tensors without a GPU. Only the pages that are touched take any memory."""

from __future__ import annotations

import math
import mmap
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from conformance.tracing.host_mode import is_view, tensors_in
from conformance.tracing.program import name_of_operator
from conformance.virtual_gpu import memory

_HUGE = 1 << 27
_MAP_NORESERVE = 0x4000
_BLANK = ("empty", "zeros", "new_empty", "new_zeros", "empty_like", "zeros_like", "empty_strided")
# They touch only what their indices name.
_SPARING = ("index", "index_select", "embedding", "index_put_", "index_copy_")


def zeros(shape: Any, like: Any, device: Any = None) -> Any:
    size = max(math.prod(shape), 1) * like.element_size()
    pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
    flat = torch.frombuffer(pages, dtype=like.dtype)
    if torch.device(device or like.device).type == "cuda":
        flat = memory.adopted(flat)
    return flat[: math.prod(shape)].view(*shape)


def zeros_laid_out_as(hollow: Any, device: Any) -> Any:
    flat = zeros([hollow.untyped_storage().nbytes() // hollow.element_size()], hollow, device)
    return flat.as_strided(hollow.shape, hollow.stride(), hollow.storage_offset())


class SparseMemory(TorchDispatchMode):  # type: ignore[misc]
    """A kernel's wrapper may allocate huge tensors, and may not have PyTorch go through them."""

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = name_of_operator(operator), kwargs or {}
        tensors = tensors_in((args, kwargs))
        sizes = [own.numel() for own in tensors[name in _SPARING or name.startswith("new_") :]]
        is_factory = not tensors or name.startswith("new_")
        sizes += [math.prod(own) for own in args if is_factory and isinstance(own, list | tuple)]
        sizes += [own for own in args if name == "arange"]
        if is_view(operator) or max(sizes, default=0) < _HUGE:
            return operator(*args, **kwargs)
        if name not in _BLANK:
            raise NotImplementedError(f"PyTorch's {name} on a huge tensor needs a GPU")
        hollow = operator(*args, **(kwargs | {"device": "meta"}))
        device = kwargs.get("device") or (tensors[0].device if tensors else "cpu")
        return zeros_laid_out_as(hollow, device)
