"""Finds which gradients a kernel has, by asking for all."""

from __future__ import annotations

import torch

from conformance.cases.gradients import Differentiable, has_own_backward
from conformance.cases.recipe import FORWARD
from conformance.tracing.host_mode import Tensors
from conformance.worker.job import Job
from conformance.worker.kernel import Kernel

NONE = Differentiable(())


def _differentiable_results(kernel: Kernel, inputs: Tensors) -> Tensors | None:
    """None if it raises."""
    try:
        with torch.enable_grad():
            return {name: own for name, own in kernel.results(inputs).items() if own.requires_grad}
    except Exception:
        return None


def gradients_of(job: Job, given: Tensors) -> Differentiable:
    kernel, wanted = job.kernels[FORWARD], job.differentiable.wanted
    leaves = {name: given[name].detach().requires_grad_() for name in wanted if name in given}
    if (results := _differentiable_results(kernel, given | leaves)) is None:
        # Some inputs may not require a gradient, such as the running mean of a batch norm.
        leaves = {
            name: own for name, own in leaves.items() if _differentiable_results(kernel, given | {name: own})
        }
        results = _differentiable_results(kernel, given | leaves) or {}
    # Autograd does not see a launch, so what it makes of a wrapper's copies and casts is nobody's gradient.
    is_by_chance = (
        job.has_gpu_code and not has_own_backward(results) and leaves.keys().isdisjoint(job.needs_gradients)
    )
    if not results or is_by_chance:
        return NONE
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
        return NONE if lacks_one else Differentiable(tuple(leaves), tuple(results))
    given_one = [
        name
        for name, own in zip(leaves, found, strict=True)
        if own is not None or name in job.needs_gradients
    ]
    return Differentiable(tuple(given_one), tuple(results))
