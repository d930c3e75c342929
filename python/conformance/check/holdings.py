"""Pairs the tensors and numbers that a reference holds, such as a module's, with the kernel's own."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import torch

from conformance.cases.parameters import is_parameter
from conformance.check.reach import Reach
from conformance.tracing.arguments import DefinitionError, refuse_unsupported
from conformance.tracing.effects import Effects
from conformance.tracing.held import Held
from conformance.tracing.host_mode import Tensors

# By name: the reference's, and the kernel's.
Pairs = dict[str, tuple[Held, Held]]
# A module and its attribute.
Number = tuple[Any, str]


def _numbers_of(reach: Reach) -> dict[str, Number]:
    """An integer is mostly a size that the module's weights follow."""
    return {
        f"{label or 'self'}.{name}": (module, name)
        for module, label in reversed(reach.module_names.items())
        for name, own in vars(module).items()
        if (own is None or type(own) in (bool, float)) and name != "inplace" and not name.startswith("_")
    }


class Holdings:
    def __init__(self, reference: Reach, kernel: Reach, overwrites: Collection[str]) -> None:
        self._reference, self._kernel, self._overwrites = reference, kernel, overwrites
        self._reference_numbers, self._kernel_numbers = _numbers_of(reference), _numbers_of(kernel)

    def _counterpart(self, name: str, tensor: Any) -> Held | None:
        """The same tensor, or the only one like it whose name ends as much like `name` as any does."""
        if same := [held for held in self._kernel.held.values() if held.tensor is tensor]:
            return same[0]
        parts = name.split(".")
        alike = {
            own: held
            for own, held in self._kernel.held.items()
            if (held.tensor.shape, held.tensor.dtype) == (tensor.shape, tensor.dtype)
        }
        for count in range(len(parts), 0, -1):
            if found := [held for own, held in alike.items() if own.split(".")[-count:] == parts[-count:]]:
                return found[0] if len(found) == 1 else None
        return None

    def numbers(self) -> tuple[dict[str, tuple[Number, Number]], list[str]]:
        """The floats, flags and Nones of modules that can be changed in both, and the names of the others."""
        own = self._reference_numbers
        paired = {
            name: (number, other) for name, number in own.items() if (other := self._like(name, number))
        }
        return paired, [name for name in own if name not in paired]

    def _like(self, name: str, number: Number) -> Number | None:
        (module, attribute), owner = number, name.rpartition(".")[0]
        theirs = {
            own_name: own
            for own_name, own in self._kernel_numbers.items()
            if own[0] is module or own_name.rpartition(".")[0] == owner
        }
        same = [
            own
            for own in theirs.values()
            if getattr(*own) == getattr(*number) and type(getattr(*own)) is type(getattr(*number))
        ]
        renamed = [own for own in same if type(getattr(*own)) is float and not hasattr(module, own[1])]
        found = next(iter([own for own in same if own[1] == attribute] or renamed), None)
        # A function that is given the module's weights may have the number in its code.
        if found is None or (found[0] is module and not self._kernel.names(attribute)):
            return None
        # What the kernel holds or reads, and the reference does not, it may have made of that number.
        has_derived = any(
            (isinstance(own, float | torch.Tensor) or callable(own))
            and key != found[1]
            and (not hasattr(module, key) or (self._kernel.names(key) and self._reads_only_others(key)))
            for key, own in (vars(found[0]) | found[0]._buffers).items()
        )
        return None if has_derived and attribute != "training" else found

    def _reads_only_others(self, attribute: str) -> bool:
        """Of the reference. The code of PyTorch's own layers is not looked into."""
        return bool(self._reference.functions) and not self._reference.names(attribute)

    def is_read(self, number: str) -> bool:
        """By the reference, as far as its code shows. PyTorch's own layers read their floats."""
        module, attribute = self._reference_numbers[number]
        is_float = type(getattr(module, attribute)) is float
        return is_float or (self._reference.names(attribute) and attribute != "training")

    def state(self, effects: Effects, given: Tensors) -> Pairs:
        """Those that the reference changes."""
        names = {id(held.tensor): name for name, held in self._reference.held.items()}
        state: Pairs = {}
        for held, depends_on_inputs in effects.changed:
            name = names.get(id(held.tensor), f"captured_{len(state)}")
            if name in self._overwrites:
                continue
            if counterpart := self._counterpart(name, held.tensor):
                refuse_unsupported(name, held.tensor)
                state[f"self.{name}" if name in given else name] = (held, counterpart)
            elif depends_on_inputs:
                raise DefinitionError(
                    f"the reference changes {name}, which it holds, and the kernel holds no tensor of that "
                    f"name and shape. Make it an argument of both, or pass overwrites=[{name!r}] if it does "
                    "not matter"
                )
        return state

    def only_read(self, effects: Effects, state: Pairs) -> dict[str, Held]:
        """The reference's."""
        changed = {id(held.tensor) for held, _ in effects.changed} | {
            id(own.tensor) for own, _ in state.values()
        }
        return {
            name: held
            for name, held in self._reference.held.items()
            if name not in self._overwrites and id(held.tensor) in effects.read - changed
        }

    def constants(self, effects: Effects, state: Pairs) -> Pairs:
        """Those that the reference only reads."""
        changed = {id(held.tensor) for held, _ in effects.changed} | {
            id(own.tensor) for _, own in state.values()
        }
        return {
            name: (held, counterpart)
            for name, held in self.only_read(effects, state).items()
            if (counterpart := self._counterpart(name, held.tensor)) and id(counterpart.tensor) not in changed
        }

    def parameters(self, constants: Pairs, given: Tensors) -> Pairs:
        """Those that can be changed in both. A packed or transposed copy of the kernel's would not follow."""
        paired = {
            id(own.tensor)
            for name, held in self._reference.held.items()
            if (own := self._counterpart(name, held.tensor))
        }
        others = [held.tensor.numel() for held in self._kernel.held.values() if id(held.tensor) not in paired]
        return {
            f"self.{name}" if name in given else name: pair
            for name, pair in constants.items()
            if is_parameter(name, pair[0]) and 8 * max(others, default=0) < pair[0].tensor.numel()
        }
