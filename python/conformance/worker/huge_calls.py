"""Calls a kernel on huge tensors that end in a small case, and gives the ends of its results."""

from __future__ import annotations

import contextlib
import re
from typing import Any

from conformance.cases.huge import Growth, end_of
from conformance.tracing.host_mode import Tensors
from conformance.virtual_gpu import interpreter, sparse_memory, triton_launcher
from conformance.worker.kernel import Kernel


def _is_real(device: str) -> bool:
    return device == "cuda" and not interpreter.is_loaded()


def _zeros(shape: Any, like: Any) -> Any:
    return like.new_zeros(shape) if _is_real(like.device.type) else sparse_memory.zeros(shape, like)


def results_when_grown(
    growth: Growth, kernel: Kernel, given: Tensors, outputs: Tensors, device: str
) -> Tensors:
    """`outputs` are the small case's."""

    def call(own: Growth) -> Tensors:
        inputs = {name: own.grown(name, tensor, _zeros) for name, tensor in given.items()}
        names = kernel.form.fresh if kernel.takes_outputs else ()
        buffers = [_zeros(own.shapes.get(name, outputs[name].shape), outputs[name]) for name in names]
        with contextlib.nullcontext() if _is_real(device) else sparse_memory.SparseMemory():
            return kernel.results(inputs, buffers)

    if _is_real(device):
        try:
            results = call(growth)
        except RuntimeError as error:
            # CUDA's words for it.
            if re.search("invalid (configuration )?argument", str(error)):
                raise NotImplementedError(triton_launcher.BEYOND_THE_GRID) from None
            raise
    else:
        # If a grid stays the same, its blocks loop, and the last of them need not write the last rows.
        halfway = triton_launcher.Sampling(None)
        if growth.share:
            small = {name: tuple(own.shape) for name, own in (outputs | given).items()}
            with halfway.in_force():
                call(growth.halfway_from(small))
        with triton_launcher.Sampling(growth.share, halfway.grids).in_force():
            results = call(growth)
    return {
        name: end_of(own.detach(), outputs[name].shape).clone()
        for name, own in results.items()
        if name in outputs
    }
