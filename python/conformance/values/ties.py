"""Gradients where values tie, as at a maximum of equal values. Several are right there, but not any."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from conformance.cases.drawing import generator_for
from conformance.values.evaluations import Evaluations, RejectedError

# The inputs are moved by these shares of their size, both ways. What is continuous then changes 65,536 times
# less for the second than for the first, and what jumps changes alike.
_FAR, _NEAR = 2.0**-28, 2.0**-44
_FLOAT64_NOISE = 1e-12
# Sixteen roundings of bfloat16, all one way. A gradient that is counted once for each tied place is off by
# a factor of two at the least.
_SHARE_OF_THE_SUM = 2.0**-4


class Ties:
    """Tells how the reference's gradients behave right beside the inputs."""

    def __init__(self, evaluations: Evaluations) -> None:
        self._truth, self._beside = evaluations.truth, dict[float, dict[str, Any]]()
        # A rounding that the reference demands would undo the move, and a branch in Python ignores it.
        if evaluations.roles.demanded or evaluations.program.reads_values:
            return
        generator = generator_for(0, "beside a tie")
        floats = {name: own.double() for name, own in evaluations.inputs.items() if own.is_floating_point()}
        moves = {
            name: torch.randn(own.shape, generator=generator, dtype=torch.float64).to(own.device)
            * torch.where(own == 0, 1, own.abs())
            for name, own in floats.items()
        }
        try:
            self._beside = {
                step: evaluations.truth_at({name: own + step * moves[name] for name, own in floats.items()})
                for step in (_FAR, -_FAR, _NEAR, -_NEAR)
            }
        except RejectedError:
            return

    def _is_continuous(self, name: str, part: Callable[[Any], Any]) -> bool:
        if not self._beside:
            return False
        truth = self._truth[name]

        def change(step: float) -> Any:
            return torch.stack(
                [part(self._beside[own][name] - truth).abs().max() for own in (step, -step)]
            ).max()

        return bool(change(_NEAR) <= change(_FAR) / 16 + _FLOAT64_NOISE * part(truth.abs()).max())

    def has_one_gradient(self, name: str) -> bool:
        return self._is_continuous(name, lambda own: own)

    def wrong_sum(self, name: str, observed: Any) -> tuple[float, float] | None:
        """The observed sum and the right one, if all right gradients have one sum and this has another."""
        if not self._is_continuous(name, torch.sum):
            return None
        truth, total = self._truth[name], float(observed.double().sum())
        is_wrong = abs(total - float(truth.sum())) > _SHARE_OF_THE_SUM * float(truth.abs().sum())
        return (total, float(truth.sum())) if is_wrong else None
