"""A reference as data: the operators that it has called, in order, and the memory that each reads and writes.

It can be sent to a worker, and run there again in other number types. Views need no steps of their own.
"""

from __future__ import annotations

import functools
import math
import operator as standard
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

HALVES = (torch.float16, torch.bfloat16)
ATTENTION = "scaled_dot_product_attention"
# The names of the two factors of each sum of products.
PRODUCTS = {
    "mm": ("self", "mat2"),
    "bmm": ("self", "mat2"),
    "mv": ("self", "vec"),
    "dot": ("self", "tensor"),
    "vdot": ("self", "other"),
    "addmm": ("mat1", "mat2"),
    "addmv": ("mat", "vec"),
    "addbmm": ("batch1", "batch2"),
    "baddbmm": ("batch1", "batch2"),
    "convolution": ("input", "weight"),
    "convolution_backward": ("grad_output", "weight"),
}


@dataclass(frozen=True)
class Place:
    """Where a tensor lies."""

    storage: int
    dtype: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    is_conjugate: bool = False
    is_negated: bool = False

    def numel(self) -> int:
        return math.prod(self.shape)


class Storage(NamedTuple):
    dtype: Any
    size: int


def with_each(function: Callable[[Any], Any], item: Any, kind: type) -> Any:
    """An argument with `function` applied to all of that kind in it."""
    if isinstance(item, kind):
        return function(item)
    return [with_each(function, own, kind) for own in item] if isinstance(item, list | tuple) else item


def places_in(item: Any) -> Iterator[Place]:
    if isinstance(item, Place):
        yield item
    elif isinstance(item, list | tuple):
        for own in item:
            yield from places_in(own)


@functools.cache
def _operator_at(path: str) -> Any:
    return standard.attrgetter(path)(torch.ops)


@functools.cache
def _parameters_of(operator: Any) -> tuple[tuple[str, ...], dict[str, Any]]:
    parameters = operator._schema.arguments
    positional = tuple(own.name for own in parameters if not own.kwarg_only)
    return positional, {own.name: own.default_value for own in parameters}


def by_name(operator: Any, args: Any, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """All its arguments, defaults included."""
    positional, defaults = _parameters_of(operator)
    return defaults | dict(zip(positional, args, strict=False)) | dict(kwargs)


def called(function: Any, operator: Any, arguments: Mapping[str, Any]) -> Any:
    """`function` is the operator, or takes the same arguments."""
    positional, defaults = _parameters_of(operator)
    keywords = {
        name: own for name, own in arguments.items() if name not in positional and own is not defaults[name]
    }
    return function(*(arguments[name] for name in positional), **keywords)


def name_of_operator(operator: Any) -> str:
    return str(operator._schema.name.partition("::")[2])


def depth_of_product(name: str, arguments: Mapping[str, Any]) -> int:
    """The terms in each of its sums. The arguments may be tensors or places."""
    left, right = (arguments[own] for own in PRODUCTS[name])
    if not name.startswith("convolution"):
        return int(left.shape[-1] * (left.shape[0] if name == "addbmm" else 1))
    taps = int(right.numel() // max(right.shape[1 if arguments["transposed"] else 0], 1))
    return taps if name == "convolution" else max(taps, int(left.numel() // max(left.shape[1], 1)))


def multiplications_of(name: str, arguments: Mapping[str, Any]) -> int:
    """Roughly, in its sums of products."""
    if name == ATTENTION:
        return int(2 * arguments["query"].numel() * arguments["key"].shape[-2])
    if name not in PRODUCTS:
        return 0
    left, right = (arguments[own] for own in PRODUCTS[name])
    if not name.startswith("convolution"):
        return int(left.numel() * (right.shape[-1] if len(right.shape) > 1 else 1))
    windows = left.numel() // max(left.shape[1], 1)
    return int(windows * right.numel() // (math.prod(arguments["stride"]) if name == "convolution" else 1))


@dataclass
class Work:
    """What one evaluation takes."""

    multiplications: int = 0
    # Those of all its results, and the most in any one.
    elements: int = 0
    largest: int = 0


@dataclass(eq=False)
class Step:
    # Under torch.ops.
    path: str
    # By name, with places for tensors.
    arguments: dict[str, Any]
    # One for each of the operator's results, or None if that is no new tensor.
    results: tuple[Place | None, ...]
    written: tuple[Place, ...] = ()
    # If the shapes of its results depend on values: the results as they were.
    recorded: list[Any] | None = None

    @functools.cached_property
    def name(self) -> str:
        return self.path.split(".")[1]

    @property
    def operator(self) -> Any:
        return _operator_at(self.path)

    @functools.cached_property
    def is_foreign(self) -> bool:
        return self.path.partition(".")[0] not in ("aten", "prims")

    @functools.cached_property
    def operands(self) -> list[Place]:
        return list(places_in(list(self.arguments.values())))

    @functools.cached_property
    def targets(self) -> list[Place]:
        return [*places_in(self.results), *self.written]


@dataclass(eq=False)
class Program:
    steps: list[Step] = field(default_factory=list)
    storages: list[Storage] = field(default_factory=list)
    inputs: dict[str, Place] = field(default_factory=dict)
    # The storages of the tensors that the reference holds, as they were before the call.
    constants: dict[int, Any] = field(default_factory=dict)
    outputs: dict[str, Place] = field(default_factory=dict)
    # Whether it has looked at its inputs' values. It is then right for those values only.
    reads_values: bool = False
    # The storages that it has read so, and whether it has taken a slice that ends beyond its axis.
    read: set[int] = field(default_factory=set)
    overruns_a_slice: bool = False
    resizes_an_input: bool = False
    # Whether its reference loops over the tokens of its example, however few this call has.
    is_of_a_loop: bool = False
    # Whether it has looked at where a tensor's elements lie.
    reads_layout: bool = False
    # The coarsest type of a float that it has taken out as a Python number.
    type_read: Any = None
    # Whether its inputs give it indices, which may be out of range.
    has_indices: bool = False
    # Where it was recorded.
    device_type: str = "cpu"
    work: Work = field(default_factory=Work)

    @functools.cached_property
    def half_types(self) -> frozenset[Any]:
        """The 16-bit types of its inputs and weights."""
        given = [place.storage for place in self.inputs.values()] + list(self.constants)
        return frozenset(self.storages[own].dtype for own in given) & frozenset(HALVES)

    @functools.cached_property
    def multiplies_float8(self) -> bool:
        """Whether it has products, and both factors of each are made of 8-bit floats, however scaled."""
        made = {
            number
            for number, own in enumerate(self.storages)
            if own.dtype.is_floating_point and own.dtype.itemsize == 1
        }
        factors = []
        for step in self.steps if made else ():
            if step.name in PRODUCTS:
                factors += [step.arguments[name].storage in made for name in PRODUCTS[step.name]]
            elif any(place.storage in made for place in step.operands):
                made |= {place.storage for place in step.targets}
        return bool(factors) and all(factors)

    def is_outside_the_domain_of(self, example: Program) -> bool:
        """PyTorch takes a length beyond its axis, and a buffer of the wrong size. No kernel does."""
        overruns = self.reads_values and self.overruns_a_slice and not example.overruns_a_slice
        return overruns or (self.resizes_an_input and not example.resizes_an_input)

    def may_share(self, output: str, other: str, in_any_layout: bool) -> bool:
        """With that input or output. What `reshape` has copied may be a view in another layout."""
        places = self.inputs | self.outputs
        copies = {
            own.targets[0].storage: own.operands[0].storage for own in self.steps if own.name == "clone"
        }

        def origin(storage: int) -> int:
            return origin(copies[storage]) if in_any_layout and storage in copies else storage

        return other in places and origin(places[output].storage) == origin(places[other].storage)

    @functools.cached_property
    def used(self) -> frozenset[int]:
        """The storages that it reads, writes or returns."""
        places = [*(own for step in self.steps for own in step.operands), *self.outputs.values()]
        return frozenset({own.storage for own in places} | self.read)

    @functools.cached_property
    def written(self) -> frozenset[int]:
        return frozenset(place.storage for step in self.steps for place in step.written)

    @functools.cached_property
    def last_uses(self) -> dict[Step, list[int]]:
        """The storages that nothing needs after each step."""
        last = {place.storage: step for step in self.steps for place in step.operands + step.targets}
        ends: dict[Step, list[int]] = {}
        for storage in last.keys() - {place.storage for place in self.outputs.values()}:
            ends.setdefault(last[storage], []).append(storage)
        return ends
