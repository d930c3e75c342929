"""An operator that is defined by a PyTorch function and an example of its arguments."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from conformance.tracing.arguments import Callee
from conformance.tracing.axes import Axes
from conformance.tracing.host_mode import Tensors
from conformance.tracing.results import Form


def _as_they_are(tensors: Tensors) -> Tensors:
    return tensors


@dataclass
class Reference:
    callee: Callee
    # Dense, and on the host.
    example: Tensors
    axes: Axes
    # The arguments that a case may set, with their defaults.
    attributes: dict[str, Any] = field(default_factory=dict)
    # Lays dense inputs out as the example was.
    arranged: Callable[[Tensors], Tensors] = _as_they_are
    # Surrounds each evaluation.
    scope: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext
    # Where it is traced.
    device: Any = "cpu"
    # The inputs that it changes, and the names of all its results.
    updated: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()

    def inputs_from(self, tensors: Tensors) -> Tensors:
        """Copies, which it may change."""
        return self.arranged({name: tensor.to(self.device, copy=True) for name, tensor in tensors.items()})

    def results(self, tensors: Tensors, **attributes: Any) -> Tensors:
        returned, after = self.callee(tensors, **attributes)
        updated = {name: after[name] for name in self.updated}
        return Form.of(returned, updated, tensors).results_in(returned, updated)
