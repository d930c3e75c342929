"""Stands for the solution in a job. It becomes the solution only in a worker that is meant to run it."""

from __future__ import annotations

import contextlib
import functools
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from conformance.judge import extensions, parameters
from conformance.judge.definitions import in_declared_order
from conformance.judge.patches import Patches
from conformance.judge.solutions import Solution
from conformance.judge.tasks import SEED_OF_MODELS, Instance


class Loaded:
    """The solution's code in this process."""

    # None in a process that must not run it.
    solution: Solution | None = None

    def __init__(self, solution: Solution) -> None:
        extensions.speed_up_builds()
        # What the compiler would make of PyTorch's operators is not the solution's work.
        torch.compiler.set_stance("force_eager")
        # Printing a tensor would run operators where they cannot be seen.
        torch._tensor_str._str = lambda tensor, **_: f"a tensor of {list(tensor.shape)}"
        self.patches, started = Patches(), time.monotonic()
        self.error: BaseException | None = None
        try:
            self.entry = solution.load()
        except BaseException as error:
            self.error = error
        self.seconds = time.monotonic() - started


@functools.cache
def loaded() -> Loaded:
    assert Loaded.solution is not None
    return Loaded(Loaded.solution)


@contextlib.contextmanager
def _on_the_default_stream() -> Iterator[None]:
    """The benchmarks call a solution there, so it need not ask for the current one."""
    current, default = torch.cuda.current_stream(), torch.cuda.default_stream()
    if current == default:
        yield
        return
    default.wait_stream(current)
    with torch.cuda.stream(default):
        yield
    current.wait_stream(default)


@dataclass
class Candidate:
    # As those of tasks.Instance.
    init_arguments: list[Any] | None
    outputs: dict[str, tuple[Any, list[int]]]
    replacements: list[parameters.Replacement] = field(default_factory=list)
    weights_of_reference: list[Any] = field(default_factory=list)

    @classmethod
    def of(cls, instance: Instance, with_weights: Instance | None) -> Candidate:
        """`with_weights` is the same, or differs only in its batch."""
        own = cls(instance.init_arguments, instance.outputs)
        if with_weights:
            own.weights_of_reference = parameters.values_in(with_weights.reference)
            own.replacements = with_weights.variation.replaced if with_weights.variation else []
        return own

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A model that was made during a call would lie in that call's guarded memory."""
        vars(self).update(state)
        if Loaded.solution is None:
            return
        self.error = loaded().error
        sys.path.insert(0, str(Loaded.solution.folder))
        try:
            self._solve: Any = None if self.error else self._made(loaded().entry)
        except BaseException as error:
            self.error = error

    def _made(self, entry: Any) -> Any:
        if self.init_arguments is None:
            return entry
        torch.manual_seed(SEED_OF_MODELS)
        model = entry(*self.init_arguments)
        if not isinstance(model, torch.nn.Module):
            return model
        parameters.adopt(self.weights_of_reference, model)
        parameters.apply(self.replacements, model)
        return model.to("cuda")

    @property
    def weights(self) -> list[Any]:
        is_module = isinstance(self._solve, torch.nn.Module)
        return list(self._solve.state_dict(keep_vars=True).values()) if is_module else []

    def __call__(self, *inputs: Any) -> Any:
        assert Loaded.solution is not None and self._solve is not None
        with _on_the_default_stream():
            if outputs_by := Loaded.solution.outputs_by:
                make = getattr(torch, outputs_by)
                returned = [make(shape, dtype=dtype, device="cuda") for dtype, shape in self.outputs.values()]
                self._solve(*inputs, *returned)
            else:
                returned = self._solve(*inputs)
        return in_declared_order(returned, self.outputs) if self.outputs else returned
