"""Follows a function through PyTorch's dispatcher. It keeps a value for each storage, so views and updates
in place need no rules of their own."""

from __future__ import annotations

import contextlib
import importlib
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch._decomp import decomposition_table
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from conformance.tracing import elementwise_rules, movement_rules, product_rules, reduction_rules  # noqa: F401
from conformance.tracing.graph import Value, constant, name_of, needed_for
from conformance.tracing.host_mode import HostMode, Tensors, bytes_of, storage_key, tensors_in
from conformance.tracing.rules import HALVES, RULES, Call, NoRuleError

_VIEWS = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "unsafe_chunk", "resize_")
_WAYS_OUT = ("numpy", "tolist", "data_ptr", "__array__", "__dlpack__")
_LIBRARIES = (Path(torch.__file__).parent, Path(__file__).parents[1])


class UntraceableError(Exception):
    """What the function does depends on more than its inputs' shapes."""


def _refuse(cause: str) -> NoReturn:
    frames = [
        f for f in traceback.extract_stack() if not any(map(Path(f.filename).is_relative_to, _LIBRARIES))
    ]
    raise UntraceableError(f"{cause}, at {frames[-1].filename}:{frames[-1].lineno}")


@dataclass
class _Storage:
    # Keeps the storage alive, so that no other takes its address.
    tensor: Any
    whole: Value
    # The values of views that need not be taken from the whole, by their layouts.
    views: dict[object, Value] = field(default_factory=dict)
    is_written: bool = False


def _layout(tensor: Any) -> tuple[Any, Any, int]:
    return tuple(tensor.shape), tensor.stride(), tensor.storage_offset()


class _Memory:
    def __init__(self) -> None:
        self._storages: dict[int, _Storage] = {}

    def _storage(self, tensor: Any, is_new: bool = False) -> _Storage:
        key = storage_key(tensor)
        if is_new or key not in self._storages:
            count = tensor.untyped_storage().nbytes() // tensor.element_size()
            whole = Value("unwritten", (count,)) if is_new else constant(tensor.as_strided([count], [1], 0))
            self._storages[key] = _Storage(tensor, whole)
        return self._storages[key]

    def read(self, tensor: Any) -> Value:
        storage = self._storage(tensor)
        if storage.tensor.dtype != tensor.dtype:
            return Value("no_rule", tuple(tensor.shape), (storage.whole,), name="a view as another type")
        return storage.views.get(_layout(tensor)) or storage.whole.view(*_layout(tensor))

    def write(self, tensor: Any, value: Value, is_new: bool) -> None:
        storage, (shape, strides, offset) = self._storage(tensor, is_new), _layout(tensor)
        value = value.reshape(shape) if value.size == tensor.numel() else value.expand(shape)
        if storage.tensor.dtype != tensor.dtype:
            storage.whole = Value("no_rule", storage.whole.shape, (value,), name="a view as another type")
        elif tensor.is_contiguous() and value.size == storage.whole.size:
            storage.whole = value
        else:
            storage.whole = Value(
                "overwrite", storage.whole.shape, (storage.whole, value), (strides, [offset])
            )
        storage.views, storage.is_written = {_layout(tensor): value}, True

    def add_inputs(self, inputs: Tensors) -> None:
        """Several may lie in one storage."""
        values = {name: Value("input", tuple(tensor.shape), name=name) for name, tensor in inputs.items()}
        for name, tensor in inputs.items():
            self.write(tensor, values[name], is_new=storage_key(tensor) not in self._storages)
        for name, tensor in inputs.items():
            self._storage(tensor).views[_layout(tensor)] = values[name]

    def is_written(self, key: int) -> bool:
        return key in self._storages and self._storages[key].is_written

    def depends_on_inputs(self, tensors: list[Any]) -> bool:
        return any(value.op == "input" for value in needed_for(map(self.read, tensors)))


class Tracer(HostMode):
    def __init__(self, inputs: Tensors) -> None:
        super().__init__(inputs)
        self.memory = _Memory()
        self._storage_types = frozenset(tensor.dtype for tensor in inputs.values()) & frozenset(HALVES)
        # The operators that are being decomposed.
        self._within: list[Any] = []
        self.memory.add_inputs(inputs)
        self._given = {name: self.memory.read(tensor) for name, tensor in inputs.items()}

    def has_changed(self, name: str, tensor: Any) -> bool:
        """Whether `tensor`, which now stands for that input, has another value."""
        return self.memory.read(self.own(tensor)) is not self._given[name]

    def captured_and_written(self) -> list[Any]:
        written = [own for own, copy in self._copies.values() if self.memory.is_written(copy._cdata)]
        return [tensor for tensors in written for tensor in tensors.values()]

    def dispatch(self, operator: Any, args: Any, kwargs: Any) -> Any:
        name = operator._schema.name.removeprefix("aten::")
        if operator.is_view or name in _VIEWS or torch.Tag.inplace_view in operator.tags:
            return self._view(operator, args, kwargs)
        if torch.Tag.nondeterministic_seeded in operator.tags:
            _refuse(f"{operator} draws random numbers")
        if self._looks_at_values(operator, args):
            if self.memory.depends_on_inputs(tensors_in(args[1] if name == "index" else (args, kwargs))):
                _refuse(f"{operator} makes a shape or a Python value depend on the inputs' values")
            if name != "index":
                return super().dispatch(operator, args, kwargs)
        if name != "copy_" and (target := self._updated_by(operator, name, args, kwargs)) is not None:
            return target
        return self._follow(operator, name, args, kwargs)

    def _view(self, operator: Any, args: Any, kwargs: Any) -> Any:
        """Some only may be views, such as `to` and `reshape`. Their parts say whether they copy."""
        with self:
            if (result := operator.decompose(*args, **kwargs)) is not NotImplemented:
                return result
        result = super().dispatch(operator, args, kwargs)
        for tensor in tensors_in(result):
            if storage_key(tensor) not in map(storage_key, tensors_in(args)):
                copied = Value(
                    "no_rule", tuple(tensor.shape), (self.memory.read(args[0]),), name=str(operator)
                )
                self.memory.write(tensor, copied, is_new=True)
        return result

    @staticmethod
    def _looks_at_values(operator: Any, args: Any) -> bool:
        if operator is torch.ops.aten.index.Tensor:
            return any(index.dtype in (torch.bool, torch.uint8) for index in tensors_in(args[1]))
        return bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags))

    def _updated_by(self, operator: Any, name: str, args: Any, kwargs: Any) -> Any:
        """Runs a form that works in place, or into `out`, as the plain form and a copy."""
        is_in_place = name.endswith("_") and not name.endswith("__")
        plain = getattr(torch.ops.aten, name.removesuffix("_") if is_in_place else name, None)
        if plain is None or not (is_in_place or "out" in kwargs):
            return None
        target = args[0] if is_in_place else kwargs["out"]
        with self:
            result = plain(*args, **{key: value for key, value in kwargs.items() if key != "out"})
            return (target if is_in_place else target.resize_(result.shape)).copy_(result)

    def _follow(self, operator: Any, name: str, args: Any, kwargs: Any) -> Any:
        parameters = operator._schema.arguments
        arguments = {p.name: p.default_value for p in parameters} | kwargs
        arguments |= {p.name: value for p, value in zip(parameters, args, strict=False)}
        operands = tuple(map(self.memory.read, tensors_in(arguments)))
        # An operator from elsewhere may write to a tensor though its schema does not say so.
        is_foreign = operator.namespace not in ("aten", "prims")
        before = [(own, bytes_of(own)) for own in tensors_in(arguments) if is_foreign]
        result = super().dispatch(operator, args, kwargs)
        changed = [own for own, contents in before if not bytes_of(own).equal(contents)]
        try:
            if name not in RULES or any(tensor.is_complex() for tensor in tensors_in((arguments, result))):
                raise NoRuleError
            given = RULES[name](Call(operator, arguments, result, self.memory.read, self._storage_types))
            values = [given] if isinstance(given, Value) else list(given)
        except NoRuleError:
            values = self._decomposed(operator, args, kwargs, result)
        results = tree_leaves(result)
        changed += [arguments[p.name] for p in parameters if p.alias_info and p.alias_info.is_write]
        values += [None] * len(results)
        unreturned = [tensor for tensor in tensors_in(changed) if not any(tensor is own for own in results)]
        for i, tensor in enumerate(results + unreturned):
            if isinstance(tensor, torch.Tensor):
                lacking = str((*self._within, operator)[0])
                value = values[i] if i < len(results) else None
                value = value or Value("no_rule", tuple(tensor.shape), operands, name=lacking)
                is_new = not any(tensor is own for own in tensors_in(arguments))
                self.memory.write(tensor, self._stored(name, value, tensor.dtype), is_new)
        return result

    def _stored(self, name: str, value: Value, dtype: Any) -> Value:
        """A kernel may round where the reference does. It must, in a cast to a type that no input has."""
        if dtype not in HALVES or self._within:
            return value
        is_demanded = name == "_to_copy" and not self._storage_types
        return value.apply("round_to" if is_demanded else "may_round", name_of(dtype))

    def _decomposed(self, operator: Any, args: Any, kwargs: Any, result: Any) -> list[Value | None]:
        parts = decomposition_table.get(operator) or getattr(operator, "impl_aten", operator.decompose)
        if operator in self._within or operator._schema.is_mutable:
            return []
        # Some decompositions import this, which in PyTorch 2.8 runs operators that must not be traced.
        importlib.import_module("torch._dynamo")
        self._within.append(operator)
        try:
            with self:
                again = parts(*args, **kwargs)
        except (UntraceableError, RuntimeError):
            return []
        finally:
            self._within.pop()
        return [
            self.memory.read(own)
            if tensors_in(own) and tensors_in(real) and own.numel() == real.numel()
            else None
            for own, real in zip(tree_leaves(again), tree_leaves(result), strict=False)
        ]


class _WaysOut(TorchFunctionMode):  # type: ignore[misc]
    """What is computed outside PyTorch would be taken for a constant."""

    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        is_from_list = name in ("tensor", "as_tensor") and args and isinstance(args[0], list | tuple)
        if name in _WAYS_OUT or is_from_list:
            with torch._C._DisableTorchDispatch():
                if self._tracer.memory.depends_on_inputs(list(map(self._tracer.own, tensors_in(args[0])))):
                    _refuse(f"{name}() takes the inputs' values out of PyTorch")
        return function(*args, **(kwargs or {}))


@contextlib.contextmanager
def tracing(inputs: Tensors) -> Iterator[Tracer]:
    tracer = Tracer(inputs)
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), _WaysOut(tracer), tracer:
        yield tracer


def trace(function: Callable[[Tensors], Tensors], inputs: Tensors) -> dict[str, tuple[Value, Any]]:
    """Gives each output's value and type. Raises UntraceableError, or what the function does."""
    with tracing(inputs) as tracer:
        outputs = function(inputs)
    return {name: (tracer.memory.read(tracer.own(tensor)), tensor.dtype) for name, tensor in outputs.items()}
