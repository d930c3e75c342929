"""Names what a reference returns, and finds the same results in what a kernel returns."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from conformance.tracing.arguments import DefinitionError
from conformance.tracing.host_mode import Tensors, is_same_view
from conformance.tracing.trees import parts_of

UPDATED = "_after"


class MismatchError(Exception):
    """A kernel's results are not of the reference's kind, whatever their values."""


@dataclass
class _Group:
    parts: dict[Any, Any]
    # Whether the keys are names, and whether the order has a meaning. A named tuple has both.
    has_names: bool
    has_order: bool


def _grouped(returned: Any) -> Any:
    """Nested groups, whatever their classes were."""
    if returned is None or isinstance(returned, torch.Tensor):
        return returned
    if (parts := parts_of(returned)) is None:
        raise DefinitionError(f"it returned a {type(returned).__name__}, where only tensors can be checked")
    has_order = isinstance(returned, tuple | list)
    fields = getattr(returned, "__match_args__", ()) if has_order else ()
    keys = fields if len(fields) == len(parts) else parts
    grouped = dict(zip(keys, map(_grouped, parts.values()), strict=True))
    return _Group(grouped, has_names=bool(fields) or not has_order, has_order=has_order)


def _leaves(node: Any) -> Iterator[Any]:
    if isinstance(node, _Group):
        for part in node.parts.values():
            yield from _leaves(part)
    else:
        yield node


def _renamed(node: Any, names: Iterator[str]) -> Any:
    if isinstance(node, _Group):
        parts = {key: _renamed(part, names) for key, part in node.parts.items()}
        return _Group(parts, node.has_names, node.has_order)
    return None if node is None else next(names)


def _in_order_of(form: Any, node: Any) -> Any:
    """Parts that have names on both sides go by those."""
    if not isinstance(form, _Group) or not isinstance(node, _Group):
        return node
    parts = node.parts
    if form.has_names and node.has_names:
        own, wanted = ({key for key, part in side.parts.items() if part is not None} for side in (node, form))
        if own == wanted:
            parts = {key: parts.get(key) for key in form.parts}
        elif not (form.has_order or node.has_order) or own & wanted:
            raise MismatchError(
                f"it returned the keys {sorted(map(str, own))}, and the reference {sorted(map(str, wanted))}"
            )
    forms = [*form.parts.values(), *[None] * len(parts)]
    return _Group(dict(zip(parts, map(_in_order_of, forms, parts.values()), strict=True)), False, True)


def _without_last_nones(leaves: list[Any]) -> list[Any]:
    while leaves and leaves[-1] is None:
        leaves = leaves[:-1]
    return leaves


def _input_that_is(tensor: Any, updated: Tensors) -> str:
    return next((name for name, own in updated.items() if own is tensor), "")


@dataclass(frozen=True)
class Form:
    """What a reference returns, with each tensor's name in its place."""

    tree: Any
    # The results that are no updated input, in order.
    fresh: tuple[str, ...]

    @property
    def returned(self) -> list[str]:
        """The fresh results, and the updated inputs that it returns too."""
        return [name for name in _leaves(self.tree) if name is not None]

    @classmethod
    def of(cls, returned: Any, updated: Tensors, inputs: Collection[str]) -> Form:
        grouped = _grouped(returned)
        tensors = [leaf for leaf in _leaves(grouped) if leaf is not None]
        if isinstance(returned, Mapping) and all(isinstance(own, torch.Tensor) for own in returned.values()):
            taken = {*inputs, *(name + UPDATED for name in updated), "workspace"}
            names = fresh = [f"{key}_result" if key in taken else str(key) for key in returned]
        else:
            owners = [_input_that_is(tensor, updated) for tensor in tensors]
            count = owners.count("")
            fresh = ["output"] if count == 1 else [f"output{i}" for i in range(count)]
            numbered = iter(fresh)
            names = [owner + UPDATED if owner else next(numbered) for owner in owners]
        return cls(_renamed(grouped, iter(names)), tuple(fresh))

    def results_in(self, returned: Any, updated: Tensors) -> Tensors:
        """Those that are fresh, and then the updated inputs. Raises MismatchError."""
        try:
            given = _without_last_nones(list(_leaves(_in_order_of(self.tree, _grouped(returned)))))
        except DefinitionError as error:
            raise MismatchError(str(error)) from None
        wanted = _without_last_nones(list(_leaves(self.tree)))
        if len(given) != len(wanted):
            # Either side may return an input that it has updated, or leave that out.
            given = _without_last_nones([own for own in given if not _input_that_is(own, updated)])
            wanted = _without_last_nones([name for name in wanted if name is None or name in self.fresh])
        counts = [sum(leaf is not None for leaf in side) for side in (given, wanted)]
        if counts[0] != counts[1]:
            raise MismatchError(f"it gave {counts[0]} results, and the reference {counts[1]}")
        results = {name + UPDATED: tensor for name, tensor in updated.items()}
        for place, (name, tensor) in enumerate(zip(wanted, given, strict=False)):
            if (name is None) != (tensor is None):
                own, other = ("a tensor", "None") if name is None else ("None", "a tensor")
                raise MismatchError(f"its result {place} is {own}, where the reference has {other}")
            if name in results and not is_same_view(tensor, results[name]):
                own = name.removesuffix(UPDATED)
                raise MismatchError(
                    f"its result {place} is not {own}, which the reference updates and returns"
                )
        return {name: own for name, own in zip(wanted, given, strict=True) if name in self.fresh} | results
