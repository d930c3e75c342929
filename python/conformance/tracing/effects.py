"""What a reference does on its example: what it returns and changes, and which of these share memory."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from conformance.tracing.arguments import DefinitionError
from conformance.tracing.held import Held
from conformance.tracing.host_mode import storage_key, tensors_in
from conformance.tracing.program import Program, Work
from conformance.tracing.recorder import Recorder, UntraceableError, recording
from conformance.tracing.reference import Reference
from conformance.tracing.results import Form


@dataclass(frozen=True)
class Effects:
    form: Form
    # The inputs that it changes.
    updated: tuple[str, ...]
    program: Program
    # The tensors of its own that it changes, and whether the change depends on its inputs.
    changed: list[tuple[Held, bool]]
    # Pairs of a result and an input or another result.
    sharing: frozenset[frozenset[str]]
    # Results in memory that it holds, and so gives out again.
    kept: frozenset[str]
    # The ids of the tensors of its own that it has used.
    read: frozenset[int]


@contextlib.contextmanager
def _blaming_the_reference() -> Iterator[None]:
    try:
        yield
    except UntraceableError as error:
        raise DefinitionError(f"the reference cannot be checked against: {error}") from None
    except Exception as error:
        raise DefinitionError(
            f"the reference fails on its example: {type(error).__name__}: {error}"
        ) from error


def _changed(
    recorder: Recorder, held: Mapping[int, tuple[Held, int]], results: set[int]
) -> list[tuple[Held, bool]]:
    """`held` has each one's storage before the call, by the id of its tensor."""
    replaced = [own for own, before in held.values() if _is_replaced(own.current(), before)]
    written = [held.get(id(tensor), [Held(tensor)])[0] for tensor in recorder.captured_and_written()]
    now = {own: recorder.own(own.current()) for own in [*replaced, *written]}
    return [
        (own, recorder.depends_on_inputs([tensor]))
        for own, tensor in now.items()
        if storage_key(tensor) not in results
    ]


def _is_replaced(current: Any, before: int) -> bool:
    return bool(tensors_in(current)) and storage_key(current) != before


def effects_of(
    reference: Reference, held: list[Held], on_work: Callable[[Work], None] = lambda _: None
) -> Effects:
    """`held` are the tensors that it is known to hold. Raises DefinitionError."""
    inputs = reference.inputs_from(reference.example)
    with _blaming_the_reference(), reference.scope():
        places = {id(own.tensor): (own, storage_key(own.tensor)) for own in held}
        with recording(inputs, on_work) as recorder:
            returned, after = reference.callee(inputs)
        updated = {name: tensor for name, tensor in after.items() if recorder.has_changed(name, tensor)}
        form = Form.of(returned, updated, inputs)
        results = {name: recorder.own(own) for name, own in form.results_in(returned, updated).items()}
        fresh = {name: storage_key(results[name]) for name in form.fresh}
        others = fresh | {name: storage_key(recorder.own(tensor)) for name, tensor in after.items()}
        return Effects(
            form,
            tuple(updated),
            recorder.finished(results),
            _changed(recorder, places, set(fresh.values())),
            frozenset(frozenset((a, b)) for a in fresh for b in others if a != b and fresh[a] == others[b]),
            frozenset(name for name in fresh if recorder.is_captured(results[name])),
            recorder.captured(),
        )
