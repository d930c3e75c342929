"""An operator that is defined by a PyTorch function and an example of its arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from conformance.worker.tensor import TYPES
from conformance.tracing.graph import name_of
from conformance.tracing.host_mode import Tensors, tensors_in

# For each axis of a tensor, a name if its size may vary. Axes of one name vary together.
Axes = Mapping[str, Sequence[str | None]]

UPDATED = "_after"


class DefinitionError(Exception):
    """The function, its example or its axes cannot be used."""


@dataclass(frozen=True)
class Slot:
    """Stands for a tensor among a function's arguments."""

    name: str


def positional_parameters(function: Any) -> list[inspect.Parameter]:
    """Of a module's `forward` too. There are none if it has no signature."""
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


@dataclass(frozen=True)
class Arguments:
    """Those of a call, by their parameters' names, with slots for the tensors."""

    positional: dict[str, Any]
    keywords: dict[str, Any]

    @classmethod
    def of(cls, function: Any, example: Any) -> tuple[Arguments, Tensors]:
        """`example` is a tensor, a sequence of arguments or a mapping of keywords."""
        tensors: Tensors = {}

        def with_slots(name: str, argument: Any) -> Any:
            def slot(tensor: Any) -> Any:
                if not isinstance(tensor, torch.Tensor):
                    return tensor
                own = name if tensor is argument else f"{name}_{len(tensors)}"
                if name_of(tensor.dtype) not in TYPES or tensor.layout != torch.strided:
                    raise DefinitionError(f"{own} is {tensor.dtype}, {tensor.layout}, which is not supported")
                # Outputs and the workspace share the inputs' names.
                own += "_given" if own.startswith("output") or own == "workspace" else ""
                tensors[own] = tensor
                return Slot(own)

            return tree_map(slot, argument)

        if isinstance(example, Mapping):
            return cls({}, {name: with_slots(name, item) for name, item in example.items()}), tensors
        items = example if isinstance(example, tuple | list) else [example]
        names = [parameter.name for parameter in positional_parameters(function)]
        names += [f"input{i}" for i in range(len(names), len(items))]
        return cls(
            {name: with_slots(name, item) for name, item in zip(names, items, strict=False)}, {}
        ), tensors

    def call(self, function: Any, tensors: Tensors, *more: Any, **scalars: Any) -> Any:
        def filled(arguments: dict[str, Any]) -> dict[str, Any]:
            return {
                name: scalars.get(
                    name, tree_map(lambda x: tensors[x.name] if isinstance(x, Slot) else x, item)
                )
                for name, item in arguments.items()
            }

        return function(*filled(self.positional).values(), *more, **filled(self.keywords))


def name_results(returned: Any, updated: Tensors) -> Tensors:
    """What a function returns, apart from the inputs that it has `updated`, and then those."""
    if strange := [leaf for leaf in tree_leaves(returned) if not isinstance(leaf, torch.Tensor | None)]:
        raise DefinitionError(f"it returned a {type(strange[0]).__name__}, where only tensors can be checked")
    if isinstance(returned, Mapping) and all(isinstance(item, torch.Tensor) for item in returned.values()):
        named = {str(name): tensor for name, tensor in returned.items()}
    else:
        fresh = [own for own in tensors_in(returned) if not any(own is tensor for tensor in updated.values())]
        named = {"output" if len(fresh) == 1 else f"output{i}": tensor for i, tensor in enumerate(fresh)}
    return named | {name + UPDATED: tensor for name, tensor in updated.items()}


@dataclass
class Reference:
    function: Callable[..., Any]
    arguments: Arguments
    example: Tensors
    axes: Axes = field(default_factory=dict)
    # The arguments that a case may set, with their defaults.
    attributes: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        sizes: dict[str, int] = {}
        for name, axes in self.axes.items():
            if name not in self.example:
                raise DefinitionError(f"axes names {name!r}, but the tensors are {', '.join(self.example)}")
            shape = self.example[name].shape
            if isinstance(axes, str) or len(axes) != len(shape):
                raise DefinitionError(
                    f"axes needs a name or None for each of the {len(shape)} axes of {name}"
                )
            for axis, size in zip(axes, shape, strict=True):
                if axis is not None and sizes.setdefault(axis, size) != size:
                    raise DefinitionError(f"the axis {axis!r} has the sizes {sizes[axis]} and {size}")
        self.sizes = sizes

    def shapes_at(self, sizes: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
        return {
            name: tuple(
                sizes.get(axis or "", size)
                for axis, size in zip(self.axes.get(name, [None] * tensor.dim()), tensor.shape, strict=True)
            )
            for name, tensor in self.example.items()
        }

    def results(self, tensors: Tensors, **attributes: Any) -> Tensors:
        versions = {name: tensor._version for name, tensor in tensors.items()}
        returned = self.arguments.call(self.function, tensors, **attributes)
        return name_results(
            returned, {name: t for name, t in tensors.items() if t._version != versions[name]}
        )
