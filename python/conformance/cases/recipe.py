"""A case before it is made."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from conformance.cases.parameters import PARAMETERS
from conformance.tracing.axes import Dimension, Sizes
from conformance.tracing.host_mode import Tensors

FORWARD, BACKWARD = "kernel", "backward"
EXAMPLE = "example"
# What has become of a case, as far as it matters to later ones.
PASSED, REFUSED = "passed", "refused"
AGAIN, IN_THE_CALLER = "/again", "/in_the_caller"

# What a case sets beside its tensors, as a case file's `attrs`: numbers among the arguments by their names,
# the layout of an input under its name and LAYOUT, parameters.PARAMETERS, and these.
Attributes = dict[str, int | float | str]
LAYOUT = ".layout"
# The inputs that have repeated elements in the example, and in this case memory and values of their own.
# There are commas between them.
APART = "check.apart"
TUNING, HUGE = "check.tuning", "check.huge"
# Marks a case whose values tie, so that several gradients may be right.
TIES = "check.ties"
# Of a stored case: which of the calls in other_calls.py it is one of.
CALL = "check.call"
# Makes the call show which gradients it has.
ASKS_FOR_GRADIENTS = "check.gradients"


def for_the_reference(attributes: Attributes) -> Attributes:
    """Those that change what it computes."""
    return {
        key: own for key, own in attributes.items() if not isinstance(own, str) or key in (PARAMETERS, APART)
    }


def apart_in(attributes: Mapping[str, object]) -> list[str]:
    return str(attributes[APART]).split(",") if attributes.get(APART) else []


def listed(words: Iterable[str], most: int = 8) -> str:
    *first, last = unique = list(dict.fromkeys(words))
    if len(unique) > most:
        return f"{', '.join(unique[: most - 1])} and {len(unique) - most + 1} more"
    return f"{', '.join(first)} and {last}" if first else last


def word_for(text: str) -> str:
    """For a case's name, where brackets would be a pattern."""
    return re.sub(r"[^\w.+-]", "", text)


@dataclass(frozen=True)
class Change:
    """The one way in which a case differs from the example."""

    # Such as "sizes". With the subject, an axis or an input, it tells which cases are alike.
    kind: str
    subject: str
    text: str
    # The argument of `check` that leaves such cases out.
    declaration: str = ""
    # Whether the reference ignores the argument, so that the kernel may use it for anything but its values.
    is_kernels_own: bool = False

    def is_like(self, other: Change | None) -> bool:
        return other is not None and (self.kind, self.subject) == (other.kind, other.subject)


@dataclass(frozen=True, eq=False)
class Recipe:
    """How to make one case. The worker does so when its turn comes."""

    name: str
    op: str = FORWARD
    change: Change | None = None
    # Where they are not the example's.
    sizes: Sizes = field(default_factory=dict)
    # Dimensions that are then doubled, though the rest of their axis is not.
    doubled: tuple[Dimension, ...] = ()
    # A change of values, from stresses.py or integers.py, and the inputs that get it.
    stress: str = ""
    stressed: tuple[str, ...] = ()
    # For the stresses that leave only a few terms of a long sum: how many it has.
    terms: int = 0
    attributes: Attributes = field(default_factory=dict)
    # An axis, and the only index along it that is kept.
    row: tuple[str, int] | None = None
    # Or else a case file, and the number of a case in it.
    stored: tuple[str, int] | None = None
    # Inputs that take the place of those that were made.
    tensors: Tensors = field(default_factory=dict)
    # Whether the call is also captured in a CUDA graph.
    in_graph: bool = False
    # Whether it only shows if other cases can be run, and says nothing of the kernel.
    is_trial: bool = False
    # Tells a further run of a case from its first: AGAIN or IN_THE_CALLER.
    suffix: str = ""

    @property
    def id(self) -> str:
        return f"{self.op}/{self.name}{'/in_a_graph' * (self.in_graph and self.is_example)}{self.suffix}"

    @property
    def guise(self) -> tuple[object, ...]:
        """All but its shapes that a kernel may refuse it for."""
        has_other_integers = self.change is not None and self.change.kind == "integers"
        return (*sorted(self.attributes.items()), *[self.name] * has_other_integers)

    @property
    def is_example(self) -> bool:
        return self.name == EXAMPLE and not self.stored
