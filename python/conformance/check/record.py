"""What a check has found so far, as a report."""

from __future__ import annotations

import datetime
import json
import math
import sys
import time
from collections.abc import Iterable
from typing import Any

from conformance.cases.recipe import EXAMPLE, FORWARD, Recipe
from conformance.check.options import Options
from conformance.tracing.axes import Axes, Shapes
from conformance.worker import library
from conformance.worker.job import Outcome

Report = dict[str, Any]


def _facts(op: str, shapes: Shapes, axes: Axes) -> dict[str, Any]:
    """The sizes by which failed cases are told from passed ones."""
    sizes: dict[str, int] = {}
    for name, shape in shapes.items():
        labels = axes.names.get(name, ())
        for axis, size in enumerate(shape):
            label = labels[axis] if len(labels) == len(shape) else None
            key = label or f"axis {axis} of {name}"
            sizes[key] = min(size, sizes.get(key, size))
    return {"op": op, "elements": sum(map(math.prod, shapes.values())), "sizes": sizes}


class Record:
    def __init__(self) -> None:
        self._started = time.monotonic()
        versions = [
            f"{name} {sys.modules[name].__version__}" for name in ("torch", "triton") if name in sys.modules
        ]
        self.run: dict[str, Any] = {
            "backend": "none",
            "device": "no device",
            "impl": "conformance.check",
            "seed": 0,
            "precision": "standard",
            "versions": {"implementation": ", ".join([f"Python {sys.version.split()[0]}", *versions])},
            "started": datetime.datetime.now(datetime.timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ"),
            "profile": "kernel",
        }
        self.begin([Recipe(EXAMPLE)])

    def begin(self, recipes: Iterable[Recipe]) -> None:
        # None until a case has ended.
        self.outcomes: dict[Recipe, Outcome | None] = dict.fromkeys(recipes)

    def plan(self, recipes: Iterable[Recipe]) -> None:
        self.outcomes |= dict.fromkeys(recipes)

    def describe(self, options: Options, from_worker: dict[str, Any]) -> None:
        self.run |= {key: from_worker[key] for key in ("backend", "device", "hardware") if key in from_worker}
        self.run |= {"seed": options.seed, "precision": options.precision}
        self.run["versions"] |= from_worker.get("versions", {}) | {"conformance": library.ask("version")}

    def add(self, recipe: Recipe, outcome: Outcome, axes: Axes, dtype: str) -> None:
        if outcome.result is None:
            del self.outcomes[recipe]
            return
        if not outcome.shapes and not recipe.stored:
            outcome.shapes = axes.shapes_at(recipe.sizes)
        outcome.result = {"dtype": dtype, "precision": None} | outcome.result
        outcome.result |= {"description": f"The example, with {recipe.change.text}."} if recipe.change else {}
        outcome.result["facts"] = _facts(recipe.op, outcome.shapes, axes)
        self.outcomes[recipe] = outcome

    @property
    def ended(self) -> dict[Recipe, Outcome]:
        return {recipe: outcome for recipe, outcome in self.outcomes.items() if outcome is not None}

    def report(self, is_complete: bool, why_not_run: str) -> Report:
        """Without its summary and causes."""
        cases: list[Any] = [
            outcome.result
            if outcome is not None
            else {"id": recipe.id, "op": recipe.op, "dtype": "", "status": "skip", "message": why_not_run}
            | {"precision": None, "seconds": 0, "checks": []}
            for recipe, outcome in self.outcomes.items()
        ]
        operators = list(dict.fromkeys(recipe.op for recipe in self.outcomes)) or [FORWARD]
        run = self.run | {
            "operators": operators,
            "seconds": time.monotonic() - self._started,
            "complete": is_complete,
        }
        return {"format": 1, "run": run, "cases": cases}

    def incomplete(self, cause: str) -> Report:
        """One case at least says why."""
        if all(self.outcomes.values()):
            self.outcomes[Recipe("verdict")] = None
        return self.report(False, cause)

    def completed(self, why_not_run: str) -> Report:
        report: Report = json.loads(
            library.ask("complete_report", report=as_json(self.report(True, why_not_run)))
        )
        return report


def as_json(part: Any) -> str:
    """A file's name or a kernel's message need not be UTF-8."""
    return json.dumps(part, ensure_ascii=False).encode(errors="replace").decode()
