"""Decides for Triton's autotuner, which would take whichever configuration is fastest on this machine."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

from conformance.cases.plan import ALL_AT_ONCE

# Triton's tuning passes over a configuration that raises one of these.
_UNUSABLE = ("OutOfResources", "CompileTimeAssertionFailure", "PTXASError")


@dataclass
class Tuning:
    """Of one case."""

    # The number of a configuration, counted round for a kernel that has fewer, or ALL_AT_ONCE.
    choice: str = "0"
    # The most that any kernel has had left after its own pruning.
    configurations: int = 0
    # The chosen ones that have run, as text.
    used: tuple[str, ...] = ()
    # Whether one could not be compiled or did not fit, so that the next was taken.
    has_passed_over: bool = False

    @contextlib.contextmanager
    def in_charge(self) -> Iterator[None]:
        if (module := sys.modules.get("triton.runtime.autotuner")) is None:
            yield
            return
        usual = module.Autotuner.run

        def run(tuner: Any, *args: Any, **kwargs: Any) -> Any:
            if len(tuner.configs) < 2:
                return usual(tuner, *args, **kwargs)
            return (self._tune if self.choice == ALL_AT_ONCE else self._run_chosen)(
                usual, tuner, args, kwargs
            )

        module.Autotuner.run = run
        try:
            yield
        finally:
            module.Autotuner.run = usual

    @staticmethod
    def _tune(usual: Any, tuner: Any, args: Any, kwargs: Any) -> Any:
        """As on the first call with a key, but with two launches of each configuration and no clock."""

        def untimed(launch: Any, quantiles: Any, **_: Any) -> list[float]:
            launch()
            launch()
            return [1.0] * len(quantiles)

        with mock.patch.dict(vars(tuner), cache={}, cache_results=False, do_bench=untimed):
            return usual(tuner, *args, **kwargs)

    def _run_chosen(self, usual: Any, tuner: Any, args: Any, kwargs: Any) -> Any:
        """As on any later call."""
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        every, left = tuner.configs, list(tuner.prune_configs(kwargs))
        self.configurations = max(self.configurations, len(left))
        first = int(self.choice) % max(len(left), 1)
        try:
            for config in left[first:] + left[:first]:
                tuner.configs = [config]
                try:
                    result = usual(tuner, *args, **kwargs)
                except Exception as error:
                    if type(error).__name__ not in _UNUSABLE or config is left[first - 1]:
                        raise
                    self.has_passed_over |= int(self.choice) < len(left)
                    continue
                self.used = tuple(dict.fromkeys([*self.used, f"{tuner.base_fn.__name__} with {config}"]))
                return result
            raise ValueError("its pruning has left no configuration")
        finally:
            tuner.configs = every
