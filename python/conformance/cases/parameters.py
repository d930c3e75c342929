"""Other values for a module's parameters, since a kernel that ignores a weight of ones passes on those."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from conformance.cases.drawing import generator_for, uniform
from conformance.tracing.held import Held

# The attribute of a case that names those to change, with commas between them.
PARAMETERS = "check.parameters"


def is_parameter(name: str, held: Held) -> bool:
    """Other buffers, such as masks and tables of cosines, hold what a kernel may take for granted."""
    is_learnt = isinstance(held.tensor, torch.nn.Parameter) or held.attribute.startswith("running_")
    return is_learnt and held.tensor.is_floating_point() and held.tensor.numel() > 0


def other_values(name: str, tensor: Any) -> Any:
    """Each keeps its sign, as a variance must."""
    draws = uniform(tensor.shape, generator_for(0, name)).to(tensor.device)
    values = torch.where(tensor.double() == 0, (draws - 0.5) / 2, tensor.double() * (draws + 0.5))
    return torch.empty_like(tensor).copy_(values)


@contextlib.contextmanager
def with_other_values(parameters: Mapping[str, Held], chosen: str, in_place: bool) -> Iterator[None]:
    """`chosen` is that attribute. `in_place` changes them as an optimiser would."""
    names = set(chosen.split(","))
    with contextlib.ExitStack() as afterwards:
        for name, held in parameters.items():
            if name not in names:
                continue
            own = held.tensor.detach()
            if in_place:
                afterwards.callback(own.copy_, own.clone())
                own.copy_(other_values(name, own))
            else:
                afterwards.enter_context(held.holding(other_values(name, own)))
        yield
