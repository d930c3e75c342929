"""The arguments of a call, with a slot in place of each tensor."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from conformance.cases.parameters import PARAMETERS, with_other_values
from conformance.tracing.graph import name_of
from conformance.tracing.held import Held
from conformance.tracing.host_mode import Tensors, is_same_view
from conformance.tracing.trees import Leaf, map_tensors, paired, settings_in, with_values
from conformance.worker.tensor import TYPES

# The most that case files and the harness take.
_MOST_AXES = 8
# The attribute of a case in which only one input requires a gradient: its place among them, from 1.
ONLY_GRADIENT = "check.only_gradient"


class DefinitionError(Exception):
    """The function, its example or its axes cannot be used."""


@dataclass(frozen=True)
class Slot(Leaf):
    """With all that a function can learn of the example's tensor, but for its elements and their layout."""

    name: str
    # The slot that has the very same object, if an earlier one does.
    same_as: str = ""
    requires_grad: bool = False
    is_parameter: bool = False
    # The name of the input that is its `grad`.
    gradient: str = ""
    attributes: dict[str, Any] = field(default_factory=dict)

    def filled(self, tensors: Tensors, earlier: Tensors) -> Any:
        tensor = tensors[self.name]
        # A backward pass has made it a leaf of its own.
        if tensor.requires_grad:
            return tensor
        if self.same_as in earlier and is_same_view(earlier[self.same_as], tensor):
            return earlier[self.same_as]
        if self.is_parameter:
            tensor = torch.nn.Parameter(tensor, self.requires_grad and tensor.is_floating_point())
        elif self.requires_grad and tensor.is_floating_point():
            tensor = tensor.detach().requires_grad_()
        if self.gradient in tensors and tensors[self.gradient].shape == tensor.shape:
            tensor.grad = tensors[self.gradient]
        tensor.__dict__.update(self.attributes)
        return tensor


def _parameters_of(function: Any) -> list[inspect.Parameter]:
    """Of a module's `forward` too. There are none if it has no signature."""
    try:
        return list(inspect.signature(getattr(function, "forward", function)).parameters.values())
    except (TypeError, ValueError):
        return []


def positional_parameters(function: Any) -> list[inspect.Parameter]:
    return [p for p in _parameters_of(function) if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _is_numbers(value: Any) -> bool:
    return all(map(_is_numbers, value)) if type(value) is tuple else type(value) in (bool, int, float)


def shared_defaults(functions: Iterable[Any], arguments: Arguments) -> dict[str, Any]:
    """The numbers, flags and Nones that are defaults of all, where the example gives no argument."""
    found = [
        {
            (own.name, type(own.default), own.default)
            for own in _parameters_of(function)[len(arguments.positional) :]
            if (own.default is None or _is_numbers(own.default))
            and own.kind != own.POSITIONAL_ONLY
            and own.name not in arguments.keywords
        }
        for function in functions
    ]
    return dict(sorted((name, value) for name, _, value in set.intersection(*found)))


def refuse_unsupported(name: str, tensor: Any) -> None:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.is_nested or tensor.is_meta:
        kind = (
            "meta tensor"
            if tensor.is_meta
            else "nested tensor"
            if tensor.is_nested
            else type(tensor).__name__
        )
        raise DefinitionError(
            f"{name} is a {kind}. Give plain tensors, and make it of them in both functions"
        )
    if name_of(tensor.dtype) not in TYPES or tensor.layout != torch.strided:
        raise DefinitionError(f"{name} is {tensor.dtype}, {tensor.layout}, which is not supported")
    if tensor.dim() > _MOST_AXES:
        raise DefinitionError(f"{name} has {tensor.dim()} axes, and at most {_MOST_AXES} are supported")


@dataclass(frozen=True)
class Arguments:
    """By their parameters' names."""

    positional: dict[str, Any]
    keywords: dict[str, Any]
    # For each input that is another's `grad`, that other.
    gradient_of: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, function: Any, example: Any, /, **changes: Any) -> tuple[Arguments, Tensors]:
        """`example` is a tensor, a sequence of arguments or a mapping of keywords.

        `changes` gives other values, each by its path.
        """
        tensors: Tensors = {}
        gradient_of: dict[str, str] = {}

        def with_slots(parameter: str, argument: Any) -> Any:
            argument = with_values(argument, parameter, changes)

            def slot(tensor: Any) -> Slot:
                name = parameter if tensor is argument else f"{parameter}_{len(tensors)}"
                # Outputs and the workspace share the inputs' names.
                name += "_given" if name.startswith("output") or name == "workspace" else ""
                while name in tensors:
                    name += "_"
                refuse_unsupported(name, tensor)
                same_as = next((other for other, own in tensors.items() if own is tensor), "")
                tensors[name] = tensor
                gradient = (
                    f"{name}.grad" if tensor.is_leaf and tensor.grad is not None and not same_as else ""
                )
                gradient_of.update({gradient: name} if gradient else {})
                is_parameter = isinstance(tensor, torch.nn.Parameter)
                return Slot(name, same_as, tensor.requires_grad, is_parameter, gradient, dict(vars(tensor)))

            return map_tensors(slot, argument)

        if isinstance(example, Mapping):
            arguments = cls({}, {name: with_slots(name, item) for name, item in example.items()}, gradient_of)
        else:
            items = example if isinstance(example, tuple | list) else [example]
            names = [parameter.name for parameter in positional_parameters(function)]
            names += [f"input{i}" for i in range(len(names), len(items))]
            slots = {name: with_slots(name, item) for name, item in zip(names, items, strict=False)}
            arguments = cls(slots, {}, gradient_of)
        given = arguments.positional | arguments.keywords
        added = [name for name in changes if "." not in name and name not in given]
        arguments.keywords.update({name: with_slots(name, None) for name in added})
        for gradient, name in gradient_of.items():
            refuse_unsupported(gradient, tensors.setdefault(gradient, tensors[name].grad))
        return arguments, tensors

    @classmethod
    def keywords_for(cls, tensors: Tensors) -> Arguments:
        return cls({}, {name: Slot(name) for name in tensors})


@dataclass
class Callee:
    """A kernel or a reference, as a function of named tensors."""

    function: Any
    arguments: Arguments
    # Inputs that it holds itself.
    state: dict[str, Held] = field(default_factory=dict)
    # Those that a case may give other values.
    parameters: dict[str, Held] = field(default_factory=dict)
    # Arguments that the example leaves out, and that a case may pass.
    defaults: dict[str, Any] = field(default_factory=dict)
    # The module and the attribute of each number that it holds, and that a case may change.
    numbers: dict[str, tuple[Any, str]] = field(default_factory=dict)
    # The values that some of those have in every case.
    fixed: dict[str, Any] = field(default_factory=dict)
    # Of a backward pass: the function that it differentiates.
    inner: Callee | None = None
    _scalars: Mapping[str, Any] = field(default_factory=dict)

    def _settings(self) -> dict[str, Any]:
        given = self.arguments.positional | self.arguments.keywords | self.defaults
        held = {name: getattr(*place) for name, place in self.numbers.items()} | self.fixed
        return {path: own for name, node in given.items() for path, own in settings_in(node, name)} | held

    def scalars(self) -> dict[str, int | float]:
        return {path: own for path, own in self._settings().items() if own is not None}

    def nones(self) -> list[str]:
        return [path for path, own in self._settings().items() if own is None]

    @property
    def only_gradient(self) -> int:
        """The case's, or 0."""
        return int(self._scalars.get(ONLY_GRADIENT, 0))

    @contextlib.contextmanager
    def changed(self, attributes: Mapping[str, Any], in_place: bool = False) -> Iterator[None]:
        """For a while, it has a case's scalars and parameters."""
        own = self.inner or self
        own._scalars = attributes
        try:
            with with_other_values(own.parameters, attributes.get(PARAMETERS, ""), in_place):
                yield
        finally:
            own._scalars = {}

    def __call__(self, tensors: Tensors, *more: Any) -> tuple[Any, Tensors]:
        """Gives what it returns, and the tensor that each input is afterwards, which it may have replaced."""
        after: Tensors = {}
        changed = {path.partition(".")[0] for path in self._scalars}
        keywords = self.arguments.keywords | {
            name: own for name, own in self.defaults.items() if name in changed
        }
        pattern = [self.arguments.positional, keywords]
        if self.only_gradient:
            pattern = map_tensors(lambda slot: replace(slot, requires_grad=False), pattern)
        given = map_tensors(lambda slot: after.setdefault(slot.name, slot.filled(tensors, after)), pattern)
        given = [
            {name: with_values(own, name, self._scalars) for name, own in part.items()} for part in given
        ]
        with contextlib.ExitStack() as lent:
            for name, held in self.state.items():
                lent.enter_context(held.holding(_laid_like(held.tensor, tensors[name])))
            values = self.fixed | dict(self._scalars)
            for name in self.numbers.keys() & values.keys():
                usual = getattr(*self.numbers[name])
                lent.callback(setattr, *self.numbers[name], usual)
                setattr(*self.numbers[name], bool(values[name]) if type(usual) is bool else values[name])
            returned = self.function(*given[0].values(), *more, **given[1])
            if self.state:
                # Its tensors are about to get their own memory back.
                held_now = {name: held.current() for name, held in self.state.items()}
                apart = {id(tensor): tensor.detach() for tensor in held_now.values()}
                returned = map_tensors(lambda tensor: apart.get(id(tensor), tensor), returned)
                after |= {name: apart[id(tensor)] for name, tensor in held_now.items()}
        after |= {slot.name: own for slot, own in paired(pattern, given) if isinstance(own, torch.Tensor)}
        for gradient, name in self.arguments.gradient_of.items():
            if after[name].is_leaf and after[name].grad is not None:
                after[gradient] = after[name].grad
        return returned, tensors | after


def _laid_like(model: Any, value: Any) -> Any:
    # A recorder is not to take this for the reference's own look at a layout.
    with torch._C.DisableTorchFunction():
        if model.shape != value.shape or model.stride() == value.stride():
            return value
        return value.new_empty_strided(model.shape, model.stride()).copy_(value)
