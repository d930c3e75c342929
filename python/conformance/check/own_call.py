"""One call of the kernel in the caller itself, since a copy that was sent may have lost something."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

from conformance.cases.layouts import STORAGE
from conformance.cases.recipe import EXAMPLE, FORWARD, IN_THE_CALLER, Recipe
from conformance.check.subject import Subject
from conformance.check.supervisor import Supervisor
from conformance.tracing.answers import copy_on_host
from conformance.tracing.held import moved, preserved
from conformance.tracing.host_mode import Tensors
from conformance.worker.job import Outcome
from conformance.worker.problems import problem_of


def _poisoned(output: dict[str, Any], device: Any) -> Any:
    tensor = torch.empty(output["shape"], dtype=getattr(torch, output["dtype"]), device=device)
    tensor.untyped_storage().fill_(0xFF)
    return tensor


def _results(subject: Subject, op: str, tensors: Tensors, device: Any) -> Tensors:
    job = subject.job
    layouts, kernel = job.variations.layouts, job.kernels[op]
    inputs = {
        name: tensor.to("cpu" if name.removesuffix(STORAGE) in job.on_host else device, copy=True)
        for name, tensor in layouts.laid_out(tensors, has_own_neighbours=True).items()
    }
    outputs = subject.outputs_of(op, tensors, {})
    assert outputs is not None
    buffers = [_poisoned(outputs[name], device) for name in kernel.form.fresh if kernel.takes_outputs]
    with contextlib.ExitStack() as scopes:
        scopes.enter_context(preserved(subject.reach.modules, []))
        scopes.enter_context(moved(job.movable, device))
        job.modes.enter(scopes, device.type, allows_grad=not (kernel.written or buffers))
        results = kernel.results(layouts.as_given(inputs), buffers)
        return {name: copy_on_host(result) for name, result in results.items()}


def judge_own_call(subject: Subject, supervisor: Supervisor, op: str, device: Any) -> tuple[Recipe, Outcome]:
    """On a copy of the example."""
    recipe = Recipe(EXAMPLE, op, suffix=IN_THE_CALLER)
    tensors = subject.job.variations.layouts.example if op == FORWARD else supervisor.ask("tensors", recipe)
    try:
        results = _results(subject, op, tensors, device)
    except Exception as error:
        problem = problem_of(error, may_refuse=False, has_gpu=True, was_moved=False)
        check = {"name": problem.check or "launch", "status": "fail", "message": problem.message}
        result = {"id": recipe.id, "op": op, "status": "fail", "seconds": 0, "checks": [check]}
        return recipe, Outcome(result, problem=problem)
    outcome = supervisor.check(recipe, "first_run_only", results)
    assert outcome.result is not None
    # No memory was watched here.
    seen = [
        own
        for own in outcome.result["checks"]
        if own["name"] in ("values", "accuracy", "non_finite") or own["status"] == "fail"
    ]
    outcome.result["checks"] = seen
    return recipe, outcome
