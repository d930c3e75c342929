"""Calls a kernel on huge tensors that end in a small case, and gives the ends of its results."""

from __future__ import annotations

import contextlib
from typing import Any

from conformance.cases.huge import Growth, end_of
from conformance.tracing.host_mode import Tensors
from conformance.virtual_gpu import sparse_memory, triton_driver
from conformance.worker.kernel import Kernel


def _zeros(shape: Any, like: Any) -> Any:
    return like.new_zeros(shape) if like.is_cuda else sparse_memory.zeros(shape, like)


def results_when_grown(
    growth: Growth, kernel: Kernel, given: Tensors, outputs: Tensors, device: str
) -> Tensors:
    """`outputs` are the small case's."""
    inputs = {name: growth.grown(name, own, _zeros) for name, own in given.items()}
    names = kernel.form.fresh if kernel.takes_outputs else ()
    buffers = [_zeros(growth.shapes.get(name, outputs[name].shape), outputs[name]) for name in names]
    with contextlib.ExitStack() as scopes:
        if device != "cuda":
            scopes.enter_context(sparse_memory.SparseMemory())
            scopes.enter_context(triton_driver.running_only_ends(growth.share))
        results = kernel.results(inputs, buffers)
    return {
        name: end_of(own.detach(), outputs[name].shape).clone()
        for name, own in results.items()
        if name in outputs
    }
