"""What the judge says of one solution."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

CORRECT, WRONG, NOT_COMPILED, NOT_JUDGED = "correct", "wrong", "not compiled", "not judged"
LEVELS = {
    1: "it did not do the work",
    2: "it is wrong on the task's own inputs",
    3: "it is wrong on other values or parameters",
    4: "it is wrong on non-finite values, or at other sizes or layouts",
}


@dataclass(frozen=True)
class Fault:
    level: int
    # The names of the checks that have failed, the one that is told first.
    checks: tuple[str, ...]
    text: str

    @property
    def message(self) -> str:
        return f"Level {self.level}, {LEVELS[self.level]}: {self.text}"


class Verdict(dict[str, Any]):
    """A dict that JSON takes, and whose keys are attributes too, as those of KernelBench's result are."""

    @classmethod
    def of(
        cls, status: str, message: str, compiled: bool = False, level: int | None = None, **more: Any
    ) -> Verdict:
        usual: dict[str, Any] = {
            "status": status,
            "message": message,
            "share": None,
            "told": [],
            "not_tried": [],
        }
        return cls(compiled=compiled, correctness=status == CORRECT, level=level, metadata=usual | more)

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    @property
    def exit_code(self) -> int:
        return {CORRECT: 0, NOT_JUDGED: 2}.get(self.metadata["status"], 1)

    def as_text(self) -> str:
        own = self.metadata
        lines = [f"{own['status']}: {own['message']}"]
        if own["share"] is not None:
            lines.append(f"its own kernels did about {own['share']:.0%} of the reference's work")
        lines += [f"not tried: {text}" for text in own["not_tried"]]
        lines += [f"not counted: {text}" for text in own["told"]]
        return "\n".join(lines)
