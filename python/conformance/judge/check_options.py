"""The options of `check` with which a task is judged."""

from __future__ import annotations

import torch

from conformance.check import check
from conformance.check.options import Options
from conformance.check.reach import Reach
from conformance.judge.request import Settings
from conformance.judge.structure import has_structure
from conformance.judge.tasks import Instance
from conformance.tracing.arguments import Arguments
from conformance.tracing.program import HALVES
from conformance.values.allowances import REARRANGED, Allowances, grades

# A call gets this share of the whole limit, and ten times as much if it may compile.
_SHARE_OF_A_CALL = 1 / 30


def structured_inputs(instance: Instance) -> list[str]:
    tensors = Arguments.of(instance.reference, instance.inputs)[1]
    return [name for name, own in tensors.items() if has_structure(own)]


def _precision_of(instance: Instance) -> str:
    return "tensor_core" if any(own.dtype in HALVES for own in instance.tensors) else "standard"


def allowances_for(instance: Instance, settings: Settings) -> Allowances:
    # The task asks for a result, and for no formula.
    return grades()[_precision_of(instance)] | {REARRANGED, *settings.allow}


def options_for(
    instance: Instance, backend: str, settings: Settings, structured: list[str], varies_sizes: bool
) -> Options:
    held = Reach([instance.reference]).held
    own: dict[str, object] = {
        "precision": _precision_of(instance),
        "allow": tuple(allowances_for(instance, settings)),
        # Such as running means, which the benchmarks do not compare.
        "overwrites": [name for name in held if not isinstance(held[name].tensor, torch.nn.Parameter)],
        # As PyTorch's allocator aligns the inputs.
        "alignment": 256,
        "timeout": settings.seconds * _SHARE_OF_A_CALL,
    }
    own |= {"backward": False, "deterministic": False, "graphs": False, "backend": backend}
    # Finding the axes takes longer than a case does.
    own |= {} if varies_sizes else {"axes": {}}
    return Options.of(
        dict(check.__kwdefaults__ or {})
        | own
        | {"keep": (*settings.keep, *structured), "seed": settings.seed}
    )
