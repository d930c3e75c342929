"""What a rule is: a function from a call of one of PyTorch's operators to the values of its results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from conformance.tracing.graph import Value, as_value, name_of

HALVES = (torch.float16, torch.bfloat16)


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
        argument = self.arguments[name]
        if isinstance(argument, torch.Tensor):
            return self.read(argument)
        # PyTorch may round a number to the type of the tensors beside it.
        tensors = [item for item in (*self.arguments.values(), self.result) if isinstance(item, torch.Tensor)]
        half = next((tensor.dtype for tensor in tensors if tensor.dtype in HALVES), None)
        return as_value(argument).apply("may_round", name_of(half)) if half else as_value(argument)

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
