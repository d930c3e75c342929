"""An operator that is defined by a PyTorch function and an example of its arguments."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from conformance.tracing.arguments import Callee
from conformance.tracing.host_mode import Tensors
from conformance.tracing.results import Form


def _as_they_are(tensors: Tensors, _: Mapping[str, Any]) -> Tensors:
    return tensors


@dataclass
class Reference:
    callee: Callee
    # Dense, and on the host.
    example: Tensors
    # The arguments that a case may set, with their defaults.
    attributes: dict[str, Any] = field(default_factory=dict)
    # Lays dense inputs out as the example was, for a case with those attributes.
    arranged: Callable[[Tensors, Mapping[str, Any]], Tensors] = _as_they_are
    # Surrounds each evaluation.
    scope: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext
    # Where it is traced.
    device: Any = "cpu"
    # The inputs that it changes, and the names of all its results.
    updated: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    # Whether it is a recurrence, by its example.
    is_loop: bool = False

    def inputs_from(self, tensors: Tensors, attributes: Mapping[str, Any] | None = None) -> Tensors:
        """Copies, which it may change."""
        copies = {name: tensor.to(self.device, copy=True) for name, tensor in tensors.items()}
        return self.arranged(copies, attributes or {})

    @contextlib.contextmanager
    def changed(self, attributes: Mapping[str, Any]) -> Iterator[None]:
        """Its scope, with a case's attributes. Those in a case file are numbers, also for a bool."""
        typed = dict(attributes) | {
            key: type(own)(attributes[key]) for key, own in self.attributes.items() if key in attributes
        }
        with self.scope(), self.callee.changed(typed):
            yield

    def results(self, tensors: Tensors) -> Tensors:
        returned, after = self.callee(tensors)
        updated = {name: after[name] for name in self.updated}
        return Form.of(returned, updated, tensors).results_in(returned, updated)
