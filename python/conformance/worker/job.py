"""What a worker is given for one check, and what it gives back for each case."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from conformance.cases.gradients import Differentiable
from conformance.cases.recipe import Attributes
from conformance.cases.variations import Variations
from conformance.check.options import Options
from conformance.tracing.axes import Shapes
from conformance.tracing.held import Held
from conformance.tracing.host_mode import Tensors
from conformance.worker.autotuning import Tuning
from conformance.worker.kernel import Kernel
from conformance.worker.modes import Modes
from conformance.worker.problems import Problem


class Signature(NamedTuple):
    # Each with whether a stored case may leave it out.
    inputs: list[tuple[str, bool]]
    outputs: list[tuple[str, bool]]
    # Those that a stored case may have, each with a value of its type.
    attributes: Attributes


@dataclass
class Job:
    # By operator: the kernel, and its backward pass.
    kernels: dict[str, Kernel]
    signatures: dict[str, Signature]
    variations: Variations
    options: Options
    modes: Modes
    # The inputs that were on the CPU beside others on a GPU.
    on_host: frozenset[str]
    is_example_on_gpu: bool
    # The kernel's tensors that go where the example does, and those that it must leave as they are.
    movable: list[Held]
    constants: Tensors
    counts_launches: bool
    # Whether one worker has the machine to itself.
    is_large: bool
    # Those of the reference that PyTorch does not have.
    foreign_operators: frozenset[str]
    cpu_threads: int
    # What may get a gradient, and of that what requires one.
    differentiable: Differentiable
    needs_gradients: tuple[str, ...]
    # The inputs for which a backward pass may not give None, though they require no gradient.
    expects_gradients: tuple[str, ...]
    has_gpu_code: bool
    # Other than Triton's.
    has_cuda_code: bool


@dataclass
class Outcome:
    # As in the JSON report. None if the case could not be made, since the reference does not take it.
    result: dict[str, Any] | None
    shapes: Shapes = field(default_factory=dict)
    # The worker's state: see harness/procedure/case_mode.hpp.
    aftermath: str = "usable"
    problem: Problem | None = None
    has_launched: bool = False
    # Why launches could not be seen.
    launches_unseen: str = ""
    uses_triton: bool = False
    # The reference's operators that have no rule.
    lacking: frozenset[str] = frozenset()
    # Each set of further allowances under which its wrong values would be good ones.
    needed: list[frozenset[str]] = field(default_factory=list)
    # The failed checks that were waived.
    waived: frozenset[str] = frozenset()
    tuning: Tuning = field(default_factory=Tuning)
    # Of a case that asks for them: the gradients that the kernel has.
    gradients: Differentiable | None = None

    @property
    def failed_checks(self) -> list[dict[str, Any]]:
        return [check for check in (self.result or {}).get("checks", []) if check["status"] == "fail"]
