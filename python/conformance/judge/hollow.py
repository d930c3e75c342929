"""Tensors of which only the end rows are drawn. A GPU repeats them, and the virtual one has zeros between."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from conformance.judge.provenance import BLANK, Sighting, bytes_in, launch_counts, within_reach
from conformance.judge.work import only_makes, work_of
from conformance.tracing.host_mode import Tensors, is_view, tensors_in
from conformance.tracing.program import name_of_operator
from conformance.virtual_gpu import interpreter, sparse_memory

# From so many elements on, PyTorch computes nothing.
_LEAST_HOLLOW = 1 << 22
_BLANK_BYTES_AT_EACH_END = 1 << 22
_COMPARED_AT_ONCE = 1 << 26


def _kinds_of_parts(count: int) -> Any:
    """0 for a copy of the first, and 1 for one of the last. With no period, any wrong index shows."""
    kinds = torch.randint(2, (count,), generator=torch.Generator().manual_seed(count), device="cpu")
    kinds[0], kinds[-1] = 0, 1
    return kinds.cuda()


@dataclass
class Hollow:
    """An input."""

    # With no elements.
    like: Any
    # Its first and last rows, if they are not zeros.
    ends: Any = None

    def on_the_gpu(self) -> Any:
        is_virtual = interpreter.is_loaded()
        zeros = sparse_memory.zeros_laid_out_as if is_virtual else torch.zeros_like
        tensor = zeros(self.like, device="cuda")
        if self.ends is None:
            return tensor
        ends = self.ends.unflatten(0, (2, -1))
        parts = within_reach(tensor).unflatten(0, (-1, ends.shape[1]))
        if is_virtual:
            parts[0], parts[-1] = ends
        else:
            parts.copy_(ends.cuda()[_kinds_of_parts(len(parts))])
        return tensor


class Pretence(TorchDispatchMode):  # type: ignore[misc]
    """Counts the work of PyTorch's operators, and only pretends to do the large ones."""

    def __init__(self) -> None:
        super().__init__()
        self.sighting, self._start = Sighting(), launch_counts()
        # Whether the solution has been given wrong values.
        self.has_pretended = False

    def _pretended(self, operator: Any, args: Any, kwargs: Any) -> Any:
        """None if the operator is small."""
        given = tensors_in([args, kwargs])
        hollows = {id(own): own.detach().to("meta") for own in given}
        on_meta, options = tree_map_only(torch.Tensor, lambda own: hollows[id(own)], (args, kwargs))
        is_large = any(own.numel() >= _LEAST_HOLLOW for own in given)
        try:
            result = operator(*on_meta, **(options | {"device": "meta"} if "device" in kwargs else options))
        except Exception:
            if not is_large:
                return None
            self.has_pretended = True
            raise
        if not is_large and all(own.numel() < _LEAST_HOLLOW for own in tensors_in(result)):
            return None
        name = name_of_operator(operator)
        device = kwargs.get("device") or (given[0].device if given else "cpu")
        self.has_pretended |= not ("empty" in name or "zeros" in name)
        changed = {id(hollows[id(own)]): own for own in given}

        def made(hollow: Any) -> Any:
            if id(hollow) in changed:
                return changed[id(hollow)]
            tensor = sparse_memory.zeros_laid_out_as(hollow, device)
            if "empty" in name and tensor.is_cuda:
                stored = bytes_in(tensor.untyped_storage())
                stored[:_BLANK_BYTES_AT_EACH_END] = stored[-_BLANK_BYTES_AT_EACH_END:] = BLANK
            return tensor

        return tree_map_only(torch.Tensor, made, result)

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if operator.namespace not in ("aten", "prims", "profiler") and tensors_in([args, kwargs]):
            # An operator of the solution's own may call PyTorch's.
            with self:
                return operator.redispatch(torch.DispatchKeySet(torch.DispatchKey.CUDA), *args, **kwargs)
        result = None if is_view(operator) else self._pretended(operator, args, kwargs)
        result = operator(*args, **kwargs) if result is None else result
        self.sighting.of_pytorch += work_of(operator, args, kwargs, result)
        if not (is_view(operator) or only_makes(operator)) and launch_counts()[0] > self._start[0]:
            self.sighting.is_direct = False
        return result

    def watch(self, call: Callable[[], Tensors]) -> Tensors:
        try:
            with self:
                return call()
        finally:
            counts = (launch_counts() - self._start).tolist()
            self.sighting.launches, _, self.sighting.calls_of_libraries = counts


def _least_like_the_ends(parts: Any) -> list[Any]:
    """Of the parts that should equal the first, and of those that should equal the last."""
    kinds, ends = _kinds_of_parts(len(parts)), parts[[0, -1]].double()
    count = max(1, _COMPARED_AT_ONCE * len(parts) // parts.numel())
    distances = []
    for some, own in zip(parts.split(count), kinds.split(count), strict=True):
        got, usual = some.double(), ends[own]
        is_same = (got == usual) | (got.isnan() & usual.isnan())
        apart = (got - usual).abs_().nan_to_num_(torch.inf).masked_fill_(is_same, 0)
        distances.append(apart.reshape(len(some), -1).amax(1))
    of_all = torch.cat(distances)
    return [of_all.masked_fill(kinds != own, -1).argmax() for own in (0, 1)]


def ends_of(result: Any, count: int) -> Any:
    """On the CPU: the rows that stand for its first and its last `count`."""
    rows = within_reach(result.detach())
    if not (result.dim() and result.numel()):
        return rows.to("cpu", copy=True)
    if rows.is_cuda and count and len(rows) % count == 0:
        parts = rows.unflatten(0, (-1, count))
        return torch.cat([parts[own] for own in _least_like_the_ends(parts)]).cpu()
    return torch.cat([rows[:count], rows[len(rows) - count :]]).cpu()
