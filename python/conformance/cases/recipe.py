"""A case before it is made."""

from __future__ import annotations

from dataclasses import dataclass, field

from conformance.tracing.host_mode import Tensors

FORWARD, BACKWARD = "kernel", "backward"
EXAMPLE = "example"
AGAIN, IN_THE_CALLER = "/again", "/in_the_caller"


@dataclass(frozen=True, eq=False)
class Recipe:
    """How to make one case. The worker does so when its turn comes."""

    name: str
    op: str = FORWARD
    # Where they are not the example's, by the axes' names.
    sizes: dict[str, int] = field(default_factory=dict)
    # A change of values, and the inputs that get it.
    stress: str = ""
    stressed: tuple[str, ...] = ()
    # An axis, and the only index along it that is kept.
    row: tuple[str, int] | None = None
    # Or else a case file, and the number of a case in it.
    stored: tuple[str, int] | None = None
    # Inputs that take the place of those that were made.
    tensors: Tensors = field(default_factory=dict)
    # Whether the call is also captured in a CUDA graph.
    in_graph: bool = False
    # Tells a further run of a case from its first: AGAIN or IN_THE_CALLER.
    suffix: str = ""

    @property
    def id(self) -> str:
        return f"{self.op}/{self.name}{'/in_a_graph' * (self.in_graph and self.is_example)}{self.suffix}"

    @property
    def is_example(self) -> bool:
        return self.name == EXAMPLE and not self.stored
