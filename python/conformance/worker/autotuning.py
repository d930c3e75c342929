"""Decides for Triton's autotuner, which would take whichever configuration is fastest on this machine."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

# These run Triton's own tuning. Each has what it adds to the time of one configuration after another.
WINNERS = {"first wins": 1, "last wins": -1}
# Triton's tuning passes over a configuration that raises one of these.
_UNUSABLE = ("OutOfResources", "CompileTimeAssertionFailure", "PTXASError")


@dataclass
class Tuning:
    """Of one case."""

    # The number of a configuration, counted round for a kernel that has fewer, or one of WINNERS.
    # "" leaves the choice to Triton.
    choice: str = "0"
    # Each configuration that its kernel's own pruning has left, as text, with its number among those.
    offered: dict[str, int] = field(default_factory=dict)
    # Those that have run. If the chosen one cannot be compiled or does not fit, the next is taken.
    used: tuple[str, ...] = ()
    # Is told each configuration that is offered for the first time, and its number.
    on_offer: Callable[[str, int], None] | None = None

    def take_charge(self) -> None:
        """In the place of any other. Triton has been imported."""
        autotuner = sys.modules["triton.runtime.autotuner"].Autotuner
        usual = getattr(autotuner.run, "tritons_own", autotuner.run)

        def run(tuner: Any, *args: Any, **kwargs: Any) -> Any:
            if len(tuner.configs) < 2:
                return usual(tuner, *args, **kwargs)
            if not self.choice:
                self._offers_of(tuner, args, kwargs)
                return usual(tuner, *args, **kwargs)
            return (self._tune if self.choice in WINNERS else self._run_chosen)(usual, tuner, args, kwargs)

        run.tritons_own = usual  # type: ignore[attr-defined]
        autotuner.run = run

    @contextlib.contextmanager
    def in_charge(self) -> Iterator[None]:
        if (module := sys.modules.get("triton.runtime.autotuner")) is None:
            yield
            return
        earlier = module.Autotuner.run
        self.take_charge()
        try:
            yield
        finally:
            module.Autotuner.run = earlier

    def _offers_of(self, tuner: Any, args: Any, kwargs: Any) -> tuple[list[Any], list[str]]:
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        left = list(tuner.prune_configs(kwargs))
        labels = [f"{tuner.base_fn.__name__} with {config}" for config in left]
        for number, label in enumerate(labels):
            if self.on_offer and self.offered.get(label) != number:
                self.on_offer(label, number)
            self.offered[label] = number
        return left, labels

    def _tune(self, usual: Any, tuner: Any, args: Any, kwargs: Any) -> Any:
        """As on the first call with a key, but with two launches of each configuration and no clock."""
        times = itertools.count(1e6, WINNERS[self.choice])

        def untimed(launch: Any, quantiles: Any, **_: Any) -> list[float]:
            launch()
            launch()
            return [next(times)] * len(quantiles)

        with mock.patch.dict(vars(tuner), cache={}, cache_results=False, do_bench=untimed):
            return usual(tuner, *args, **kwargs)

    def _run_chosen(self, usual: Any, tuner: Any, args: Any, kwargs: Any) -> Any:
        """As on any later call."""
        every, (left, labels) = tuner.configs, self._offers_of(tuner, args, kwargs)
        first = int(self.choice) % max(len(left), 1)
        try:
            for label, config in zip(
                labels[first:] + labels[:first], left[first:] + left[:first], strict=True
            ):
                tuner.configs = [config]
                try:
                    result = usual(tuner, *args, **kwargs)
                except Exception as error:
                    if type(error).__name__ not in _UNUSABLE or config is left[first - 1]:
                        raise
                    continue
                self.used = tuple(dict.fromkeys([*self.used, label]))
                return result
            raise ValueError("its pruning has left no configuration")
        finally:
            tuner.configs = every
