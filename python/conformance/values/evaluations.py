"""All that the reference gives for one call's inputs. Each part is evaluated when it is first needed."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Hashable
from typing import Any

import torch

from conformance.tracing.host_mode import Tensors, bytes_of
from conformance.tracing.program import ATTENTION, PRODUCTS, Program
from conformance.values.allowances import REARRANGED, Allowances
from conformance.values.captured import Captures
from conformance.values.replay import Regime, replay
from conformance.values.roles import roles_of
from conformance.values.rough import Rough
from conformance.values.screen import Screen
from conformance.values.truth import Absorbing, Truth
from conformance.values.yardstick import MOST_RUNS, FloatYardstick, IntegerYardstick, Reading

Yardstick = FloatYardstick | IntegerYardstick

# The reference's own result counts from this run on.
_RUNS_BEFORE_THE_PLAIN = 4
# Beyond so many multiplications and elements, that comes from the GPU if there is one.
_MOST_WORK_ON_THE_CPU = 1 << 26


class RejectedError(Exception):
    """The reference raises on these inputs."""


class Evaluations:
    def __init__(
        self,
        program: Program,
        inputs: Tensors,
        device: Any,
        captures: Captures | None,
        run_as_written: Callable[[Tensors], Tensors | str],
        thinned: Collection[str],
    ) -> None:
        self.program, self.device, self.roles = program, device, roles_of(program)
        self.inputs = inputs
        self._captures, self._run_as_written, self._thinned = captures, run_as_written, thinned
        self._measurements: dict[Allowances, Measurement] = {}

    def is_of(self, program: Program, inputs: Tensors) -> bool:
        return program is self.program and have_same_bits(self.inputs, inputs)

    @functools.cached_property
    def non_finite_inputs(self) -> set[str]:
        """Those of "nan", "inf" and "-inf" that they have."""
        floats = [own for own in self.inputs.values() if own.is_floating_point() and own.numel()]
        ends = [end.item() for own in floats for end in (own if own.itemsize > 1 else own.float()).aminmax()]
        return set(map(str, ends)) & {"nan", "inf", "-inf"}

    def _replayed(self, regime: Regime, others: Tensors | None = None, kind: Hashable = None) -> Tensors:
        """Regimes of one `kind` take the same steps."""
        try:
            if self._captures and kind:
                key = (kind, self.roles.has_masking and bool(self.non_finite_inputs))
                return self._captures.run(key, functools.partial(replay, regime), self.inputs)
            return replay(regime, self.inputs | (others or {}))
        except (torch.OutOfMemoryError, MemoryError):
            raise
        except Exception as error:
            raise RejectedError(f"{type(error).__name__}: {error}") from error

    @functools.cached_property
    def truth(self) -> Tensors:
        return self._replayed(Truth(self.program, self.device, not self.non_finite_inputs), kind="truth")

    @functools.cached_property
    def absorbing(self) -> Tensors:
        return self._replayed(Absorbing(self.program, self.device, False))

    def truth_with(self, stand_in: float) -> Tensors:
        """With that in place of each NaN and infinity in the inputs."""
        floats = {name: own for name, own in self.inputs.items() if own.is_floating_point()}
        others = {name: own.double().nan_to_num(stand_in, stand_in, stand_in) for name, own in floats.items()}
        return self.truth_at(others)

    def truth_at(self, others: Tensors) -> Tensors:
        """With those finite inputs in place of the call's."""
        return self._replayed(Truth(self.program, self.device, True), others)

    @functools.cached_property
    def truth_with_ones(self) -> Tensors:
        return self.truth_with(1)

    @property
    def _plain_device(self) -> Any:
        work = self.program.work
        is_small = work.multiplications // 16 + work.elements <= _MOST_WORK_ON_THE_CPU
        return torch.device("cpu") if is_small else self.device

    @functools.cached_property
    def as_written(self) -> Tensors:
        results = self._run_as_written(self.inputs) if self._plain_device.type == "cpu" else ""
        kinds = {name: (own.dtype, own.shape) for name, own in self.program.outputs.items()}
        if isinstance(results, dict) and kinds == {
            name: (own.dtype, own.shape) for name, own in results.items()
        }:
            return results
        # It is too large for the CPU, or is meant for a GPU alone, or raises.
        return self._replayed(Regime(self.program, self._plain_device))

    @property
    def plain(self) -> Tensors:
        """The reference's own result, which is never a failure."""
        products = [step for step in self.program.steps if step.name in PRODUCTS or step.name == ATTENTION]
        if self._plain_device.type == "cuda" and any(
            own.targets[0].dtype == torch.float32 for own in products
        ):
            raise RejectedError("a GPU may use TF32")
        return self.as_written

    @functools.cached_property
    def screens(self) -> dict[str, Screen]:
        types = {name: place.dtype for name, place in self.program.outputs.items()}
        screens = {name: Screen(own, types[name], not self.roles.rounds) for name, own in self.truth.items()}
        integers = {name: own for name, own in screens.items() if not own.is_float and own.size}
        # An index cannot carry a NaN, and formulas differ on where they rank one.
        ranked = self.roles.longest_ranking if "nan" in self.non_finite_inputs else 0
        for stand_in in (-1e30, 1e30) if integers and ranked else ():
            with contextlib.suppress(RejectedError):
                others = self.truth_with(stand_in)
                for name, own in integers.items():
                    own.leave_open(own.in_blocks(others[name]) != own.truth, ranked)
        return screens

    def rough(self, allowed: Allowances, number: int) -> Tensors:
        return self._replayed(
            Rough(self.program, self.device, not self.non_finite_inputs, self._thinned, allowed, number),
            kind=(allowed, number) if number < _RUNS_BEFORE_THE_PLAIN else None,
        )

    def measurement(self, allowed: Allowances) -> Measurement:
        if allowed not in self._measurements:
            # The first is asked for again, and the others are only tried.
            self._measurements = dict(list(self._measurements.items())[:1]) | {
                allowed: Measurement(self, allowed)
            }
        return self._measurements[allowed]

    def forget(self) -> None:
        """Breaks the cycle with its measurements, so that their memory is freed at once."""
        self._measurements.clear()


def have_same_bits(known: Tensors, given: Tensors) -> bool:
    return all(
        (own.dtype, own.shape) == (given[name].dtype, given[name].shape)
        and bytes_of(own).equal(bytes_of(given[name].to(own.device)))
        for name, own in known.items()
    )


class Measurement:
    """The yardsticks of all outputs, under one set of allowances."""

    def __init__(self, evaluations: Evaluations, allowed: Allowances) -> None:
        self._evaluations, self._allowed = evaluations, allowed
        roles, halves = evaluations.roles, evaluations.program.half_types
        is_coarse = REARRANGED in allowed or roles.may_be_chunked(allowed)
        # Kernels truncate a softmax's 16-bit weights, which makes the whole result a little smaller.
        free_factor = max((torch.finfo(own).eps / 2 for own in halves), default=0.0)
        self.yardsticks: dict[str, Yardstick] = {
            name: FloatYardstick(own, roles.jumps, is_coarse, free_factor)
            if own.is_float
            else IntegerYardstick(own)
            for name, own in evaluations.screens.items()
            if own.size
        }
        self._runs, self._has_plain = 0, False

    def extend_to(self, runs: int) -> None:
        while self._runs < runs and self._evaluations.roles.rounds:
            self._add(functools.partial(self._evaluations.rough, self._allowed, self._runs), is_plain=False)
            self._runs += 1

    def _add(self, evaluate: Callable[[], Tensors], is_plain: bool) -> None:
        try:
            results = evaluate()
        except RejectedError:
            return  # Errors can make a matrix singular, or move an index out of range.
        for name, yardstick in self.yardsticks.items():
            yardstick.add_run(results[name], is_plain)

    def reading(self, name: str, observed: Any, most_runs: int = MOST_RUNS) -> Reading:
        """After as many runs as it takes."""
        rounds = self._evaluations.roles.rounds
        while (reading := self.yardsticks[name].reading(observed)).fails:
            if not self._has_plain and (self._runs >= _RUNS_BEFORE_THE_PLAIN or not rounds):
                self._has_plain = True
                self._add(lambda: self._evaluations.plain, is_plain=True)
            elif reading.is_settled or self._runs >= most_runs or not rounds:
                break
            else:
                self.extend_to(self._runs + 1 + self._runs // 8)
        return reading
