"""A task in KernelBench's form, at its own sizes or at others."""

from __future__ import annotations

import ast
import linecache
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from conformance.errors import CheckError
from conformance.judge.parameters import Replacement, replace_constants
from conformance.judge.request import Source
from conformance.tracing.graph import name_of
from conformance.tracing.host_mode import Tensors, tensors_in
from conformance.tracing.program import Program
from conformance.tracing.recorder import recording

Sizes = dict[str, int]
# KernelBench sets it before it makes either model, which gives both the same weights.
SEED_OF_MODELS = 42
SPREAD = "larger random values of either sign"
_MAKERS = ("get_inputs", "get_init_inputs")
_LEAST_SIZE = 8
_MEANS_OF_DRAWS = {torch.rand: 0.5, torch.rand_like: 0.5, torch.randn: 0, torch.randn_like: 0}


def numbered(tensors: list[Any]) -> Tensors:
    return {str(number): own for number, own in enumerate(tensors)}


@dataclass(frozen=True)
class Variation:
    """How an instance differs from what its task gives."""

    # What its inputs are, such as "only negative values". Empty if they are the task's.
    inputs: str
    replaced: list[Replacement]

    @property
    def changes(self) -> list[str]:
        of_parameters = [f"other values of {own.name} than {own.usual:g}" for own in self.replaced[:2]]
        return of_parameters + [self.inputs] * bool(self.inputs)


@dataclass
class Instance:
    reference: Callable[..., Any]
    inputs: list[Any]
    # Those of the solution's class. None if it is a function.
    init_arguments: list[Any] | None = None
    # By name: the type and the shape of each, where the task declares them.
    outputs: dict[str, tuple[Any, list[int]]] = field(default_factory=dict)
    variation: Variation | None = None

    def varied(self, is_spread: bool) -> Instance:
        """This gives other values to the reference's parameters that start out constant."""
        return replace(self, variation=Variation(SPREAD * is_spread, replace_constants(self.reference)))

    @property
    def tensors(self) -> list[Any]:
        return [own for own in tree_leaves(self.inputs) if isinstance(own, torch.Tensor)]

    @property
    def parameters(self) -> list[Any]:
        return list(self.reference.parameters()) if isinstance(self.reference, torch.nn.Module) else []

    def mapped(self, change: Callable[[Any], Any]) -> Instance:
        """With `change` applied to each of its tensors."""
        return replace(self, inputs=tree_map_only(torch.Tensor, change, self.inputs))

    def copied(self) -> Instance:
        """For a call of the reference, which may change its inputs."""
        return self.mapped(torch.clone)

    def recorded(self) -> tuple[Program, Tensors]:
        """The reference's operators, and their inputs. Inputs and results are named by their numbers."""
        copy = self.copied()
        with recording(numbered(copy.tensors)) as recorder:
            results = tensors_in(copy.reference(*copy.inputs))
        return recorder.finished(numbered(results)), numbered(self.tensors)

    @property
    def shapes(self) -> str:
        return ", ".join(f"{name_of(own.dtype)}{list(own.shape)}" for own in self.tensors)


class Task(Protocol):
    # Its own values of the sizes that can change, and the numbers that a solution is made with.
    sizes: Sizes
    built_in: frozenset[int]
    # What a plain Python solution must define.
    entry: str

    def instance(self, sizes: Sizes, device: Any, seed: int, spreads: bool = False) -> Instance:
        """`spreads` is as for MadeOn. Raises what the task's code does."""

    def with_own_reference(self, sizes: Sizes, device: Any, seed: int) -> Instance:
        """Only its inputs are at `sizes`, since the reference's code may name the task's own."""


class MadeOn(TorchFunctionMode):  # type: ignore[misc]
    """Whichever device the task's code names. If it `spreads`, random floats are larger and signed."""

    def __init__(self, device: Any, spreads: bool = False) -> None:
        super().__init__()
        self._device, self._spreads = torch.device(device), spreads

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.Tensor.cuda:
            return args[0].to(self._device)
        options = {name: self._device if name == "device" else own for name, own in (kwargs or {}).items()}
        with self._device:
            result = function(*args, **options)
        is_spread = self._spreads and function in _MEANS_OF_DRAWS
        return (result - _MEANS_OF_DRAWS[function]) * 8 if is_spread else result


def names_made_by(tree: ast.Module | str, text: str, file: str) -> dict[str, Any]:
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    names: dict[str, Any] = {"__name__": "task"}
    exec(compile(tree, file, "exec", dont_inherit=True), names)
    return names


class _Resized(ast.NodeTransformer):
    """Each number is named by its place."""

    def __init__(self, sizes: Sizes) -> None:
        self._sizes, self.found = sizes, Sizes()

    def visit(self, node: ast.AST) -> Any:
        parts = [own for own in ast.walk(node) if not isinstance(own, ast.operator | ast.BinOp)]
        if not parts or not all(isinstance(own, ast.Constant) and type(own.value) is int for own in parts):
            return self.generic_visit(node)
        value = eval(ast.unparse(node))
        if type(value) is not int or value < _LEAST_SIZE:
            return node
        self.found[name := f"{getattr(node, 'lineno', 0)}:{getattr(node, 'col_offset', 0)}"] = value
        return ast.copy_location(ast.Constant(self._sizes.get(name, value)), node)


class ModelTask:
    """Its sizes are the whole numbers at its top level and in the functions that make its inputs."""

    entry = "ModelNew"

    def __init__(self, source: Source) -> None:
        self._source = source
        names, self.sizes = self._names_at({})
        if lacking := [name for name in ("Model", *_MAKERS) if name not in names]:
            raise CheckError(f"{source.name} does not define {lacking[0]}")
        with MadeOn("meta"):
            numbers = [own for own in tree_leaves(names["get_init_inputs"]()) if type(own) is int]
        self.built_in = frozenset(numbers)

    def _names_at(self, sizes: Sizes) -> tuple[dict[str, Any], Sizes]:
        tree, resized = ast.parse(self._source.text, self._source.name), _Resized(sizes)
        for node in tree.body:
            if isinstance(node, ast.Assign | ast.AnnAssign) or getattr(node, "name", "") in _MAKERS:
                resized.visit(node)
        with MadeOn("cpu"):
            return names_made_by(tree, self._source.text, self._source.name), resized.found

    @staticmethod
    def _model_in(names: dict[str, Any], device: Any) -> tuple[Any, list[Any]]:
        """Also its arguments."""
        with MadeOn("meta" if device == "meta" else "cpu"):
            torch.default_generator.manual_seed(SEED_OF_MODELS)
            arguments = list(names["get_init_inputs"]())
            torch.default_generator.manual_seed(SEED_OF_MODELS)
            model = names["Model"](*arguments)
        return model.to(device), arguments

    @staticmethod
    def _inputs_in(names: dict[str, Any], device: Any, seed: int, spreads: bool = False) -> list[Any]:
        with MadeOn(device, spreads):
            torch.manual_seed(seed)
            inputs = list(names["get_inputs"]())
        return list(tree_map_only(torch.Tensor, lambda own: own.detach().to(device), inputs))

    def with_own_reference(self, sizes: Sizes, device: Any, seed: int) -> Instance:
        model, arguments = self._model_in(self._names_at(self.sizes)[0], device)
        return Instance(model, self._inputs_in(self._names_at(sizes)[0], device, seed), arguments)

    def instance(self, sizes: Sizes, device: Any, seed: int, spreads: bool = False) -> Instance:
        names, _ = self._names_at(sizes)
        model, arguments = self._model_in(names, device)
        return Instance(model, self._inputs_in(names, device, seed, spreads), arguments)
