"""Finds which gradients a kernel has, by asking for all."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch

from conformance.cases.gradients import Differentiable, has_own_backward, writable
from conformance.cases.recipe import FORWARD
from conformance.tracing.host_mode import Tensors
from conformance.tracing.results import UPDATED
from conformance.worker.job import Job
from conformance.worker.kernel import Kernel
from conformance.worker.problems import refuses_gradients

NONE = Differentiable(())
REFUSED = Differentiable((), why_none="it refuses inputs that require one")


class _BrokenError(Exception):
    """The forward pass raises if gradients are wanted, and does not mean to."""


def _results(kernel: Kernel, given: Tensors, leaves: Tensors) -> Tensors | None:
    """None if it refuses."""
    try:
        with torch.enable_grad():
            fresh = {name: given[name].clone() for name in kernel.updated if name in given}
            return kernel.results(given | fresh | writable(leaves, kernel.written))
    except Exception as error:
        if refuses_gradients(error):
            return None
        raise _BrokenError from error


@contextlib.contextmanager
def _noting_marks(sizes: set[int]) -> Iterator[None]:
    """Of the results that it declares to have no gradient. A view or a cast of one keeps its size."""
    context: Any = torch.autograd.function.FunctionCtx
    mark = context.mark_non_differentiable

    def noting(own: Any, *tensors: Any) -> None:
        sizes.update(tensor.numel() for tensor in tensors)
        mark(own, *tensors)

    with mock.patch.object(context, "mark_non_differentiable", noting):
        yield


def _updated_with_gradients(kernel: Kernel, given: Tensors, leaves: Tensors) -> Tensors:
    """Leaves for the inputs whose update has a backward pass of the kernel's own."""
    floats = [name for name in kernel.updated if name in given and given[name].is_floating_point()]
    own = {name: given[name].detach().requires_grad_() for name in floats}
    with contextlib.suppress(_BrokenError):
        if own and (results := _results(kernel, given, leaves | own)):
            return {name: own[name] for name in own if has_own_backward({name: results[name + UPDATED]})}
    return {}


def gradients_of(job: Job, given: Tensors) -> Differentiable:
    try:
        return _gradients_of(job, given)
    except _BrokenError:
        # The first real case then shows the error.
        return job.differentiable


def _gradients_of(job: Job, given: Tensors) -> Differentiable:
    kernel, wanted, marked = job.kernels[FORWARD], job.differentiable.wanted, set[int]()
    leaves = {name: given[name].detach().requires_grad_() for name in wanted if name in given}
    leaves |= _updated_with_gradients(kernel, given, leaves)
    with _noting_marks(marked):
        if (returned := _results(kernel, given, leaves)) is None:
            # Some inputs may not require a gradient, such as the running mean of a batch norm.
            leaves = {name: own for name, own in leaves.items() if _results(kernel, given, {name: own})}
            returned = _results(kernel, given, leaves) or {}
            if not any(own.requires_grad for own in returned.values()):
                return REFUSED
    results = {name: own for name, own in returned.items() if own.requires_grad}
    # Autograd does not see a launch, so what it makes of a wrapper's copies and casts is nobody's gradient.
    is_by_chance = (
        job.has_gpu_code and not has_own_backward(results) and leaves.keys().isdisjoint(job.needs_gradients)
    )
    if not results or is_by_chance:
        return NONE
    # A loss that uses such a result beside another silently gets a wrong gradient.
    detached = tuple(
        name
        for name in kernel.form.returned
        if name not in results and returned[name].is_floating_point() and returned[name].numel() not in marked
    )
    leaves |= {name: kernel.callee.parameters[name].tensor for name in wanted if name not in given}
    incoming = [torch.ones(own.shape, dtype=own.dtype, device=own.device) for own in results.values()]
    try:
        found = torch.autograd.grad(
            list(results.values()), list(leaves.values()), incoming, allow_unused=True
        )
    except NotImplementedError:
        return NONE
    except Exception as error:
        # PyTorch's words for an operator with no derivative. Any other error is the backward pass's fault.
        lacks_one = any(words in str(error) for words in ("not implemented", "no autograd formula"))
        return NONE if lacks_one else Differentiable(tuple(leaves), (*results, *detached), detached)
    given_one = [
        name
        for name, own in zip(leaves, found, strict=True)
        if own is not None or name in (*job.needs_gradients, *job.expects_gradients)
    ]
    lacking = tuple(
        name for name, own in zip(leaves, found, strict=True) if own is None and name in given_one
    )
    return Differentiable(tuple(given_one), (*results, *detached), detached, lacking=lacking)
