"""Turns a replayed program into a graph. It keeps a value for each storage, so views and updates in place
need no rules of their own."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves

from conformance.tracing import elementwise_rules, movement_rules, product_rules, reduction_rules  # noqa: F401
from conformance.tracing.graph import Value, constant, name_of
from conformance.tracing.host_mode import HostMode, Tensors, as_plain_call, is_view, storage_key, tensors_in
from conformance.tracing.program import HALVES, by_name, name_of_operator
from conformance.tracing.rules import RULES, Call, NoRuleError


def _no_rule(shape: Any, operator: object) -> Value:
    return Value("no_rule", tuple(shape), name=str(operator))


@dataclass
class _Storage:
    # Keeps the storage alive, so that no other takes its address.
    tensor: Any
    whole: Value
    # The values of views that need not be taken from the whole, by their layouts.
    views: dict[object, Value] = field(default_factory=dict)


def _layout(tensor: Any) -> tuple[Any, Any, int]:
    return tuple(tensor.shape), tensor.stride(), tensor.storage_offset()


class _Memory:
    def __init__(self, inputs: Tensors) -> None:
        """They are dense."""
        self._storages: dict[int, _Storage] = {}
        for name, tensor in inputs.items():
            self.write(tensor, Value("input", tuple(tensor.shape), name=name), is_new=True)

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
            return _no_rule(tensor.shape, "a view as another type")
        return storage.views.get(_layout(tensor)) or storage.whole.view(*_layout(tensor))

    def write(self, tensor: Any, value: Value, is_new: bool) -> None:
        storage, (shape, strides, offset) = self._storage(tensor, is_new), _layout(tensor)
        value = value.reshape(shape) if value.size == tensor.numel() else value.expand(shape)
        order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
        if storage.tensor.dtype != tensor.dtype:
            storage.whole = _no_rule(storage.whole.shape, "a view as another type")
        elif value.size == storage.whole.size and tensor.permute(order).is_contiguous():
            storage.whole = value.permute(order)
        else:
            storage.whole = Value(
                "overwrite", storage.whole.shape, (storage.whole, value), (strides, [offset])
            )
        storage.views = {_layout(tensor): value}


class Tracer(HostMode):
    def __init__(self, inputs: Tensors, storage_types: frozenset[Any]) -> None:
        super().__init__(inputs)
        self.memory = _Memory(inputs)
        self._storage_types = storage_types
        # The operators that are being decomposed.
        self._within: list[Any] = []

    def dispatch(self, operator: Any, args: Any, kwargs: Any) -> Any:
        if is_view(operator):
            return self._view(operator, args, kwargs)
        if torch.Tag.data_dependent_output in operator.tags:
            if self._within:
                raise NoRuleError
            return super().dispatch(operator, args, kwargs)
        with self:
            result = as_plain_call(operator, args, kwargs) if operator.namespace == "aten" else NotImplemented
        return self._follow(operator, args, kwargs) if result is NotImplemented else result

    def _view(self, operator: Any, args: Any, kwargs: Any) -> Any:
        """Some only may be views, such as `to` and `reshape`. Their parts say whether they copy."""
        with self:
            if (result := operator.decompose(*args, **kwargs)) is not NotImplemented:
                return result
        result = super().dispatch(operator, args, kwargs)
        for tensor in tensors_in(result):
            if storage_key(tensor) not in map(storage_key, tensors_in(args)):
                self.memory.write(tensor, _no_rule(tensor.shape, operator), is_new=True)
        return result

    def _follow(self, operator: Any, args: Any, kwargs: Any) -> Any:
        name, arguments = name_of_operator(operator), by_name(operator, args, kwargs)
        origins = [self.memory.read(tensor).origin for tensor in tensors_in(arguments)]
        # The first operator that has no rule is the one to name.
        lacking = next((own.name for own in origins if own.op == "no_rule"), (*self._within, operator)[0])
        result = super().dispatch(operator, args, kwargs)
        try:
            if (
                name not in RULES
                or operator.namespace not in ("aten", "prims")
                or any(tensor.is_complex() for tensor in tensors_in((arguments, result)))
            ):
                raise NoRuleError
            given = RULES[name](Call(operator, arguments, result, self.memory.read, self._storage_types))
            values = [given] if isinstance(given, Value) else list(given)
        except NoRuleError:
            values = self._decomposed(operator, args, kwargs, result)
        results = tree_leaves(result)
        changed = [
            arguments[p.name] for p in operator._schema.arguments if p.alias_info and p.alias_info.is_write
        ]
        # An operator from elsewhere may write to a tensor though its schema does not say so.
        changed += tensors_in(arguments) if operator.namespace not in ("aten", "prims") else []
        values += [None] * len(results)
        unreturned = [tensor for tensor in tensors_in(changed) if not any(tensor is own for own in results)]
        for i, tensor in enumerate(results + unreturned):
            if isinstance(tensor, torch.Tensor):
                value = values[i] if i < len(results) else None
                value = value or _no_rule(tensor.shape, lacking)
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
        except Exception:
            return []
        finally:
            self._within.pop()
        return [
            self.memory.read(own)
            if tensors_in(own) and tensors_in(real) and own.numel() == real.numel()
            else None
            for own, real in zip(tree_leaves(again), tree_leaves(result), strict=False)
        ]


def trace(
    function: Callable[[Tensors], Tensors], inputs: Tensors, storage_types: frozenset[Any]
) -> dict[str, tuple[Value, Any]]:
    """Gives each output's value and type. `storage_types` are the 16-bit types of the inputs and weights."""
    tracer = Tracer(inputs, storage_types)
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), tracer:
        outputs = function(inputs)
    return {name: (tracer.memory.read(tracer.own(tensor)), tensor.dtype) for name, tensor in outputs.items()}
