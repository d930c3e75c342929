"""Judges floats that are too many for a check: by its yardstick, on a sample that holds the worst of them.

Results that are very near the reference's own need none, so most sound solutions cost no further run.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import torch

from conformance.errors import CheckError
from conformance.judge import own_errors
from conformance.judge.gross_errors import distances, nearness_for
from conformance.judge.tasks import Instance, numbered
from conformance.tracing.host_mode import Tensors
from conformance.tracing.program import Program
from conformance.values.allowances import TF32, Allowances
from conformance.values.evaluations import Evaluations, RejectedError
from conformance.values.findings import percent
from conformance.values.replay import Regime
from conformance.values.screen import Screen
from conformance.values.yardstick import FloatYardstick

_BLOCK, _WORST_BLOCKS, _OTHER_BLOCKS = 128, 32, 2048
# A run holds so many float64 copies of its largest tensor at once.
_COPIES = 12


@dataclass(frozen=True)
class Finding:
    # Empty if it passes.
    fault: str = ""
    # Whether it passes with errors larger than that, and which only rounding in a bad order would explain.
    is_excused: bool = False


class _Sampled(Evaluations):
    """Of each output, it keeps only the elements at its `places`."""

    def __init__(self, instance: Instance, expected: Tensors, places: Tensors) -> None:
        program, inputs = instance.recorded()
        program.outputs = {name: program.outputs[name] for name in places}
        super().__init__(program, inputs, next(iter(places.values())).device, None, lambda _: "", thinned=())
        self._expected, self._places = expected, places

    def of(self, results: Tensors) -> Tensors:
        # Not every device can index 8-bit floats.
        return {name: results[name].double().reshape(-1)[own] for name, own in self._places.items()}

    def _replayed(self, regime: Regime, others: Tensors | None = None, kind: Hashable = None) -> Tensors:
        return self.of(super()._replayed(regime, others, kind))

    def run_as(self, regime: Regime) -> Tensors:
        return self._replayed(regime)

    @functools.cached_property
    def as_written(self) -> Tensors:
        return self.of(self._expected)


def bytes_for(program: Program) -> int:
    """About the most that a run of the yardstick holds."""
    inputs = sum(own.numel() for own in program.inputs.values())
    weights = sum(own.numel() for own in program.constants.values())
    largest = max(program.work.largest, inputs, weights)
    return int(8 * (_COPIES * largest + own_errors.elements_of_windows(program)))


def _sample_of(actual: Any, expected: Any) -> Any:
    """Whole blocks: the worst, and others that are evenly spread. None if all elements are near."""
    off, size = distances(actual, expected).flatten(), actual.numel()
    blocks = torch.nn.functional.pad(off, (0, -size % _BLOCK)).view(-1, _BLOCK).amax(1)
    if not (blocks > nearness_for(expected.dtype)).any():
        return None
    worst = blocks.topk(min(_WORST_BLOCKS, len(blocks))).indices
    others = torch.arange(0, len(blocks), len(blocks) // _OTHER_BLOCKS | 1, device=off.device)
    firsts = torch.cat([worst, others]).unique() * _BLOCK
    places = (firsts.unsqueeze(1) + torch.arange(_BLOCK, device=off.device)).flatten()
    return places[places < size]


def places_to_judge(results: list[Any], expected: list[Any]) -> Tensors:
    """For each result of floats that is not near the reference's."""
    actual, wanted = numbered(results), numbered(expected)
    floats = [name for name, own in wanted.items() if own.is_floating_point() and own.numel()]
    return {name: own for name in floats if (own := _sample_of(actual[name], wanted[name])) is not None}


def finding_at(
    places: Tensors,
    results: list[Any],
    expected: list[Any],
    instance: Instance,
    allowed: Allowances,
    room: float | None = None,
) -> Finding:
    """`room` is the bytes that it may use, if those are too few for the yardstick. Raises CheckError."""
    sampled = _Sampled(instance, numbered(expected), places)
    observed = sampled.of(numbered(results))
    try:
        return _measured(sampled, observed, allowed) if room is None else _compared(sampled, observed, room)
    except (RejectedError, torch.OutOfMemoryError) as error:
        raise CheckError(f"the reference cannot be run in a wider type: {error}") from None
    finally:
        sampled.forget()


def _is_far(observed: Any, truth: Any, dtype: Any) -> bool:
    """Beyond its last rounding."""
    screen = Screen(truth, dtype, is_exact=False)
    off = distances(screen.truth + screen.errors(observed), screen.truth)
    return bool((off > nearness_for(torch.float32)).any())


def _compared(sampled: _Sampled, observed: Tensors, room: float) -> Finding:
    program = sampled.program
    if regime := own_errors.widest_run(program, sampled.device, not sampled.non_finite_inputs, room):
        truth = sampled.run_as(regime)
        sides = {name: (own, truth[name], program.outputs[name].dtype) for name, own in observed.items()}
        if all(own_errors.is_as_good(*own, sampled.as_written[name]) for name, own in sides.items()):
            return Finding(is_excused=any(_is_far(*own) for own in sides.values()))
    raise CheckError("it takes more memory to tell")


def _measured(sampled: _Sampled, observed: Tensors, allowed: Allowances) -> Finding:
    measurement = sampled.measurement(allowed | ({TF32} if sampled.program.multiplies_float8 else set()))
    is_excused = False
    for name, own in observed.items():
        reading, truth = measurement.reading(name, own), sampled.truth[name]
        yardstick = measurement.yardsticks[name]
        assert isinstance(yardstick, FloatYardstick)
        if reading.fails:
            worst = int(yardstick.screen.worst_places(own, 1)[0])
            return Finding(
                f"{'a sample' if reading.count == len(own) else 'a part'} of its result is off by "
                f"{percent(reading.error)}, where rounding explains {percent(reading.allowed)}, such as "
                f"{float(own[worst]):.7g} in place of {float(truth[worst]):.7g}"
            )
        is_excused |= _is_far(own, truth, yardstick.screen.dtype)
    return Finding(is_excused=is_excused)
