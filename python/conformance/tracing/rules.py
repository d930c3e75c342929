"""What a rule is: a function from a call of one of PyTorch's operators to the values of its results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from conformance.tracing.graph import Value, as_value, constant, name_of
from conformance.tracing.program import HALVES


class NoRuleError(Exception):
    """The rule does not cover this call."""


@dataclass(frozen=True)
class Call:
    operator: Any
    # By their names in the operator's schema, defaults included.
    arguments: dict[str, Any]
    # What PyTorch made of stand-in values. Only types and shapes count.
    result: Any
    read: Callable[[Any], Value]
    # The 16-bit types of the reference's inputs.
    storage_types: frozenset[Any]

    def get(self, name: str, default: Any = None) -> Any:
        value = self.arguments.get(name)
        return default if value is None else value

    def __getitem__(self, name: str) -> Value:
        """As PyTorch converts it to the type that the operator works in."""
        argument, working = self.arguments[name], self._working_type(name)
        if not isinstance(argument, torch.Tensor):
            if working is not None and not working.is_floating_point:
                return constant(torch.tensor(argument, device="cpu").to(working))
            x = as_value(float(argument) if abs(argument) > 1 << 24 else argument)
            return x.apply("may_round", name_of(working)) if working in HALVES else x
        x = self.read(argument)
        if working is None or argument.dtype in (working, torch.bool):
            return x
        if not working.is_floating_point:
            if argument.is_floating_point():
                raise NoRuleError
            return (
                x.apply("wrapped_to", name_of(working))
                if argument.itemsize > working.itemsize > 0 and working != torch.bool
                else x
            )
        is_kept = working == torch.float64 or (working == torch.float32 and argument.itemsize <= 2)
        return x if is_kept else x.apply("may_round", name_of(working))

    def _working_type(self, name: str) -> Any:
        """None if that argument is taken as it is."""
        first = next(iter(self.arguments.values()))
        result = self.result[0] if isinstance(self.result, tuple | list) else self.result
        if not isinstance(self.arguments[name], torch.Tensor) or torch.Tag.pointwise in self.operator.tags:
            is_comparison = result.dtype == torch.bool and "other" in self.arguments
            return (
                torch.result_type(first, self.arguments["other"])
                if is_comparison
                else None
                if result.dtype == torch.bool
                else result.dtype
            )
        is_converted = self.arguments[name] is first and "copy" not in self.operator.__name__
        return self.arguments.get("dtype") if is_converted else None

    @property
    def x(self) -> Value:
        return self[next(iter(self.arguments))]

    @property
    def is_integer(self) -> bool:
        first = self.result[0] if isinstance(self.result, tuple | list) else self.result
        return not first.dtype.is_floating_point

    def run_with(self, /, **replaced: Any) -> Any:
        return self.operator(**(self.arguments | replaced))


# Results that it leaves out have no rule. The others are broadcast or reshaped as needed.
Rule = Callable[[Call], Value | Sequence[Value | None]]
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register
