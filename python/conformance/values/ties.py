"""Gradients where values tie, as at a maximum of equal values. Several are right there, but not any."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from conformance.cases.drawing import generator_for
from conformance.tracing.host_mode import Tensors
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

    def _is_continuous(self, names: Sequence[str], part: Callable[[Any], Any]) -> bool:
        """Of a part of the sum of those gradients."""
        if not self._beside:
            return False

        def change(step: float) -> Any:
            moved = [
                sum(self._beside[own][name] - self._truth[name] for name in names) for own in (step, -step)
            ]
            return torch.stack([part(own).abs().max() for own in moved]).max()

        noise = _FLOAT64_NOISE * part(sum(self._truth[name].abs() for name in names)).max()
        return bool(change(_NEAR) <= change(_FAR) / 16 + noise)

    def has_one_gradient(self, name: str) -> bool:
        return self._is_continuous([name], lambda own: own)

    def wrong_sum(self, name: str, observed: Tensors) -> str:
        """Empty unless all right gradients have one sum, and the observed one has another."""
        # The maximum of two inputs shares one gradient out between them.
        alike = [own for own in observed if observed[own].shape == observed[name].shape]
        for names in ([name], alike) if len(alike) > 1 else ([name],):
            total, right = (
                sum(float(side[own].double().sum()) for own in names) for side in (observed, self._truth)
            )
            allowed = _SHARE_OF_THE_SUM * sum(float(self._truth[own].abs().sum()) for own in names)
            parts: Any = sum(observed[own].to(self._truth[own]) - self._truth[own] for own in names)
            if self._is_continuous(names, lambda own: own) and float(parts.abs().sum()) > allowed:
                return f"{' + '.join(names)} is off by {float(parts.abs().max()):.4g}"
            if self._is_continuous(names, torch.sum) and abs(total - right) > allowed:
                return f"{' + '.join(names)} adds up to {total:.4g} in place of {right:.4g}"
        return ""
